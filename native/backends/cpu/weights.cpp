#include "backends/cpu/weights.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"

namespace llama::cpu {
namespace {

// Repacking lets go of the file's pages after this much, so the weights are never in memory twice.
constexpr size_t repack_step = size_t{16} << 20;

const FormatKernels& format_of(const Weight& weight, const Kernels& kernels) {
    const FormatKernels* format = kernels.format(weight.type);
    if (!format) fail(Status::unsupported, "the CPU has no kernel for the type of '", weight.name, "'");
    return *format;
}

size_t repacked_bytes(const Matrix& matrix) {
    return round_up(matrix.strip_bytes() * matrix.n_strips * matrix.weight.experts, size_t{64});
}

} // namespace

Matrix::Matrix(const Weight& source, const Kernels& kernels)
    : weight(source), format(format_of(source, kernels)), row_bytes(source.row_bytes()), strip_rows(2 * kernels.lanes),
      n_strips(divide_up(source.rows, strip_rows)) {}

size_t Matrix::expanded_bytes() const {
    return format.expanded_block_bytes * strip_rows * (weight.columns / info(weight.type).block_size);
}

const std::byte* Matrix::strip(int expert, int index, std::byte* scratch) const {
    if (repacked) return repacked + (static_cast<size_t>(expert) * n_strips + index) * strip_bytes();
    interleave(expert, index, scratch);
    return scratch;
}

void Matrix::interleave(int expert, int index, std::byte* out) const {
    const int first = index * strip_rows;
    const std::byte* rows = weight.data + (static_cast<size_t>(expert) * weight.rows + first) * row_bytes;
    format.interleave(rows, row_bytes, std::min(strip_rows, weight.rows - first), out);
}

void Matrix::decode_row(int row, std::byte* scratch, float* out) const {
    if (!repacked) return weight.decode_row(row, out);
    format.extract(strip(0, row / strip_rows, nullptr), row % strip_rows, row_bytes, scratch);
    info(weight.type).decode(scratch, out, weight.columns);
}

Weights::Weights(const Graph& graph, const Kernels& tier, const LoadOptions& options, const Weights* base)
    : kernels(tier), base_(base) {
    std::vector<Matrix*> to_repack;
    size_t bytes = 0;
    for (const auto& [weight, use] : weights_of(graph)) {
        if (&holder(weight) != this) continue;
        if (use.elementwise) {
            vectors_[weight] = weight->decoded();
            weight->release(weight->bytes());
        }
        if (!use.multiplied && !use.looked_up) continue;
        Matrix& matrix = matrices_.try_emplace(weight, *weight, kernels).first->second;
        // A table that is only looked up stays in the file, where most of its rows are never read.
        if (!use.multiplied && options.copy != LoadOptions::Copy::always) continue;
        to_repack.push_back(&matrix);
        bytes += repacked_bytes(matrix);
    }
    if (reserve(bytes, options.copy)) repack(to_repack, options);
    if (options.lock && !repacked_.lock()) log(LogLevel::warning, "the weights could not be locked in memory");
}

bool Weights::reads_source() const {
    return std::ranges::any_of(matrices_, [](const auto& entry) { return !entry.second.repacked; });
}

bool Weights::reserve(size_t bytes, LoadOptions::Copy copy) {
    if (copy == LoadOptions::Copy::never) return false;
    const bool optional = copy == LoadOptions::Copy::if_it_fits;
    try {
        // Unlike the file's pages, a copy cannot be dropped when memory runs short, so it must leave a margin.
        if (const auto usable = usable_memory(); optional && usable && bytes > *usable / 10 * 9) {
            fail(Status::out_of_memory, "the weights take ", bytes >> 20, " MiB, and ", *usable >> 20, " MiB is free");
        }
        repacked_ = Buffer(bytes, "the weights");
        return true;
    } catch (const Error& error) {
        if (!optional) throw;
        log(LogLevel::warning, error.what(), "; reading them from the file instead, which is slower");
        return false;
    }
}

void Weights::repack(const std::vector<Matrix*>& matrices, const LoadOptions& options) {
    ThreadPool threads(repacked_.size() > repack_step ? copying_threads() : 1);
    size_t offset = 0;
    for (Matrix* matrix : matrices) {
        const size_t strip_bytes = matrix->strip_bytes();
        const size_t n_strips = static_cast<size_t>(matrix->n_strips) * matrix->weight.experts;
        const size_t step = divide_up(repack_step, strip_bytes);
        std::byte* const strips = repacked_.data() + offset;

        for (size_t done = 0; done < n_strips; done += step) {
            if (options.progress) {
                options.progress(static_cast<float>(offset + done * strip_bytes) /
                                 static_cast<float>(repacked_.size()));
            }
            if (matrix->weight.source) matrix->weight.source->require_unchanged();
            const size_t end = std::min(done + step, n_strips);
            threads.for_each(static_cast<int>(end - done), [&](int task, int) {
                const size_t strip = done + task;
                matrix->interleave(static_cast<int>(strip / matrix->n_strips),
                                   static_cast<int>(strip % matrix->n_strips), strips + strip * strip_bytes);
            });
            matrix->weight.release(std::min(end * strip_bytes, matrix->weight.bytes()));
        }
        matrix->repacked = strips;
        offset += repacked_bytes(*matrix);
    }
}

} // namespace llama::cpu
