#include "backends/gpu/weights.h"

#include <cstring>
#include <map>
#include <set>
#include <utility>

#include "backends/gpu/packing.h"
#include "backends/gpu/transfer.h"
#include "base/arithmetic.h"
#include "base/machine.h"

namespace llama::gpu {
namespace {

constexpr size_t usual_slab_bytes = size_t{1} << 30, upload_bytes = size_t{32} << 20;

// A graph's weights, by the form that a device needs them in.
struct Needs {
    explicit Needs(const Graph& graph) {
        // Their rows depend on a state, which the host does not have.
        std::set<const Weight*> hashed;
        for (const Op& op : graph.ops) {
            if (const auto* const lookup = std::get_if<op::NgramLookup>(&op)) hashed.insert(lookup->table);
        }
        for (const auto& [weight, use] : weights_of(graph)) {
            if (use.elementwise) vectors.push_back(weight);
            if (!use.multiplied && !use.looked_up) continue;
            (use.multiplied || hashed.contains(weight) ? matrices : tables).push_back(weight);
            types.insert(weight->type);
        }
    }

    std::vector<const Weight*> matrices, tables, vectors;
    std::set<Type> types;
};

} // namespace

// Lists pieces first, so that slabs can be cut to fit them exactly.
class Weights::Loader {
public:
    Loader(Weights& weights, Heap& heap, const LoadOptions& options)
        : weights_(weights), heap_(heap), options_(options) {}

    void load(Needs needs, const WeightSet& absent) {
        std::erase_if(needs.vectors, [&](const Weight* weight) { return weights_.floats(weight); });
        std::erase_if(needs.matrices,
                      [&](const Weight* weight) { return weights_.matrix(weight) || absent.contains(weight); });
        std::erase_if(needs.tables, [&](const Weight* w) { return weights_.matrix(w) || weights_.table(w); });

        for (const Type type : needs.types) add_codebook(type);
        if (options_.copy != LoadOptions::Copy::always) share(needs.matrices);
        for (const Weight* weight : needs.matrices) {
            if (!weights_.matrices_.contains(weight)) add_matrix(*weight);
        }
        for (const Weight* weight : needs.vectors) add_vector(*weight);
        for (const Weight* weight : needs.tables) keep_table(*weight);
        allocate();
        upload();
        for (auto& [weight, matrix] : weights_.matrices_) matrix.codebook = weights_.codebook(weight->type);
        for (auto& [weight, table] : weights_.tables_) table.rows.codebook = weights_.codebook(weight->type);
    }

private:
    struct Piece {
        size_t bytes;
        std::function<void(Address)> fill;
        Address address = 0;
    };

    void add_codebook(Type type) {
        const std::vector<uint8_t> entries = expand_codebook(type);
        if (entries.empty()) return;
        pieces_.push_back({entries.size(), [=, this](Address address) {
                               transfer_->write(weights_.codebooks_[type] = address, std::as_bytes(std::span(entries)));
                           }});
    }

    void add_vector(const Weight& weight) {
        pieces_.push_back({weight.bytes_as_floats(), [&, this](Address address) {
                               const std::vector<float> values = weight.decoded();
                               transfer_->write(weights_.vectors_[&weight] = address, std::as_bytes(std::span(values)));
                           }});
    }

    // One that is too large for an allocation goes in parts, and the matrix is then the list of their addresses.
    void add_matrix(const Weight& weight) {
        Matrix& matrix = weights_.matrices_[&weight] = describe_strips(weight);
        const size_t n_strips = count_strips(weight), first_piece = pieces_.size();
        const size_t in_part = std::max<size_t>((heap_.traits().max_allocation - alignment) / matrix.strip_bytes, 1);
        for (size_t first = 0; first < n_strips; first += in_part) {
            const size_t count = std::min(in_part, n_strips - first);
            pieces_.push_back({count * matrix.strip_bytes, [&, this, first, count](Address address) {
                                   upload_strips(weight, first, count, matrix.data = address);
                               }});
        }
        if (n_strips <= in_part) return;
        matrix.strips_in_part = static_cast<uint>(in_part);
        const size_t n_parts = pieces_.size() - first_piece;
        pieces_.push_back({n_parts * sizeof(Address), [&, this, first_piece, n_parts](Address address) {
                               std::vector<Address> parts;
                               for (size_t i = 0; i < n_parts; ++i) parts.push_back(pieces_[first_piece + i].address);
                               transfer_->write(matrix.data = address, std::as_bytes(std::span(parts)));
                           }});
    }

    void upload_strips(const Weight& weight, size_t first, size_t count, Address address) {
        const size_t strip_bytes = describe_strips(weight).strip_bytes, step = transfer_->capacity() / strip_bytes;
        for (size_t done = 0; done < count; done += step) {
            const size_t n_strips = std::min(step, count - done);
            std::byte* const strips = transfer_->prepare(address + done * strip_bytes, n_strips * strip_bytes);
            if (weight.source) weight.source->require_unchanged();
            threads_->for_each(static_cast<int>(n_strips),
                               [&](int i, int) { pack_strip(weight, first + done + i, strips + i * strip_bytes); });
        }
        if (first + count == count_strips(weight)) weight.release(weight.bytes());
    }

    // Neighbours in a file are shared as one range. Kernels read floats 32 at a time, so others would run over the end.
    void share(std::vector<const Weight*> matrices) {
        constexpr size_t longest_gap = size_t{1} << 20;
        std::erase_if(matrices, [](const Weight* weight) { return !weight->source || weight->columns % 32 != 0; });
        std::ranges::sort(matrices, std::less(), &Weight::data);
        for (auto begin = matrices.begin(), end = begin; begin != matrices.end(); begin = end) {
            const std::byte* const start = (*begin)->data;
            size_t length = 0;
            for (; end != matrices.end() && (*end)->source == (*begin)->source; ++end) {
                const size_t offset = (*end)->data - start, reach = offset + (*end)->bytes();
                if (end != begin && (offset > length + longest_gap || reach > heap_.traits().max_allocation / 2)) break;
                length = std::max(length, reach);
            }
            auto memory = length <= heap_.traits().max_allocation ? heap_.device().share({start, length}) : nullptr;
            if (!memory) continue;
            for (const Weight* weight : std::span(begin, end)) {
                Matrix& matrix = weights_.matrices_[weight] = describe_plain(*weight);
                matrix.data = memory->address + (weight->data - start);
            }
            weights_.shared_.push_back(std::move(memory));
            weights_.reads_source_ = true;
        }
    }

    void keep_table(const Weight& weight) {
        const std::byte* data = weight.data;
        if (options_.copy == LoadOptions::Copy::always) {
            const Buffer& copy = weights_.copied_tables_.emplace_back(weight.bytes(), "a table of embeddings");
            data = static_cast<std::byte*>(std::memcpy(copy.data(), data, weight.bytes()));
        } else {
            weights_.reads_source_ = true;
        }
        weights_.tables_[&weight] = {describe_plain(weight), data};
    }

    void allocate() {
        const size_t limit = std::min(usual_slab_bytes, heap_.traits().max_allocation);
        for (auto begin = pieces_.begin(), end = begin; begin != pieces_.end(); begin = end) {
            size_t size = 0;
            for (; end != pieces_.end() && (end == begin || size + round_up(end->bytes, alignment) <= limit); ++end) {
                end->address = std::exchange(size, size + round_up(end->bytes, alignment));
            }
            const Allocation& slab = weights_.slabs_.emplace_back(heap_.allocate(size, Place::device, "the weights"));
            for (Piece& piece : std::span(begin, end)) piece.address += slab.address();
            total_ += size;
        }
    }

    void upload() {
        size_t capacity = std::min({total_, upload_bytes, heap_.traits().max_allocation}), done = 0;
        for (const auto& [weight, matrix] : weights_.matrices_)
            capacity = std::max<size_t>(capacity, matrix.strip_bytes);
        transfer_.emplace(heap_, capacity);
        threads_.emplace(total_ > upload_bytes ? copying_threads() : 1);
        for (const Piece& piece : pieces_) {
            if (options_.progress) options_.progress(static_cast<float>(done) / static_cast<float>(total_));
            piece.fill(piece.address);
            done += piece.bytes;
        }
        transfer_->flush();
    }

    Weights& weights_;
    Heap& heap_;
    const LoadOptions& options_;
    std::vector<Piece> pieces_;
    size_t total_ = 0;
    std::optional<Transfer> transfer_;
    std::optional<ThreadPool> threads_;
};

Weights::Weights(Heap& heap, const Graph& graph, const LoadOptions& options, const Weights* base,
                 const WeightSet& absent)
    : base_(base) {
    Loader(*this, heap, options).load(Needs(graph), absent);
}

void Weights::lend_matrix(const Weight* weight, Address strips) {
    Matrix& matrix = matrices_[weight] = describe_strips(*weight);
    matrix.data = strips;
    matrix.codebook = codebook(weight->type);
}

Address Weights::codebook(Type type) const {
    const auto found = codebooks_.find(type);
    return found != codebooks_.end() ? found->second : base_ ? base_->codebook(type) : 0;
}

size_t Weights::measure(const Graph& graph) {
    constexpr size_t bytes_for_parts = 16 * alignment, smallest_part = size_t{1} << 27;
    const Needs needs(graph);
    size_t total = 0;
    for (const Type type : needs.types) total += round_up(expand_codebook(type).size(), alignment);
    for (const Weight* weight : needs.vectors) total += round_up(weight->bytes_as_floats(), alignment);
    for (const Weight* weight : needs.matrices) {
        const size_t bytes = round_up(packed_bytes(*weight), alignment);
        total += bytes + bytes / smallest_part * bytes_for_parts;
    }
    return total;
}

const Matrix* Weights::matrix(const Weight* weight) const {
    const auto found = matrices_.find(weight);
    return found != matrices_.end() ? &found->second : base_ ? base_->matrix(weight) : nullptr;
}

const Weights::Table* Weights::table(const Weight* weight) const {
    const auto found = tables_.find(weight);
    return found != tables_.end() ? &found->second : base_ ? base_->table(weight) : nullptr;
}

Address Weights::floats(const Weight* weight) const {
    const auto found = vectors_.find(weight);
    return found != vectors_.end() ? found->second : base_ ? base_->floats(weight) : 0;
}

} // namespace llama::gpu
