#include "backends/placement/split_graph.h"

#include <algorithm>
#include <utility>

namespace llama::placement {
namespace {

// A value on its way from the device that writes it to others.
struct Parcel {
    Value value;
    size_t first_turn, last_turn;
    size_t offset = 0; // in floats for each token
};

// Parcels that are never under way in the same turn share space. Returns how much that takes.
size_t pack(std::vector<Parcel>& parcels) {
    std::vector<Parcel> latest; // in each space
    size_t size = 0;
    for (Parcel& parcel : parcels) {
        const auto space = std::ranges::find_if(latest, [&](const Parcel& other) {
            return other.last_turn < parcel.first_turn && other.value.width == parcel.value.width;
        });
        parcel.offset = space != latest.end() ? space->offset : std::exchange(size, size + parcel.value.width);
        (space != latest.end() ? *space : latest.emplace_back()) = parcel;
    }
    return size;
}

// A value is sent as soon as it is written, and received as late as may be. So nothing takes a turn of its own.
class Splitter {
public:
    Splitter(const Graph& graph, std::span<const Site> sites, const SplitLayout& memory)
        : graph_(graph), sites_(sites), memory_(memory), values_(graph.widths.size()) {
        for (size_t i = 0; i < graph.ops.size(); ++i) {
            if (std::holds_alternative<op::KeepOutputs>(graph.ops[i])) continue;
            for (const Value value : values_of(graph.ops[i])) {
                if (!value) continue;
                Traffic& traffic = values_[value.id];
                traffic.writer = std::min(traffic.writer, i);
                if (sites[i] != everywhere) traffic.last_uses[sites[i]] = i;
            }
        }
        Graph empty = graph;
        empty.ops.clear();
        empty.result = {};
        for (const MemoryLayout& layout : memory.layouts) split_.parts.emplace_back(empty).memory = layout;
    }

    SplitGraph split(int max_tokens) && {
        add_stage(Stage::encoder, 0, graph_.n_encoder_ops);
        for (Graph& part : split_.parts) part.n_encoder_ops = part.ops.size();
        add_stage(Stage::decoder, graph_.n_encoder_ops, graph_.ops.size());
        if (graph_.result) split_.parts[sites_[values_[graph_.result.id].writer]].result = graph_.result;
        if (max_tokens > 0) address_parcels(max_tokens);
        return std::move(split_);
    }

private:
    struct Traffic {
        size_t writer = SIZE_MAX;         // the first op to touch it
        std::map<Site, size_t> last_uses; // by each site that does
        SiteSet holders;
        size_t parcel = 0;
    };

    void add_stage(Stage stage, size_t begin, size_t end) {
        const op::KeepOutputs* keep = nullptr;
        SiteSet narrowed;
        bool has_emitted = false;
        for (size_t i = begin; i < end; ++i) {
            const Op& op = graph_.ops[i];
            if (!keep) keep = std::get_if<op::KeepOutputs>(&op);
            const Site site = sites_[i];
            if (site == everywhere) continue;

            if (split_.turns.empty() || turn().site != site || turn().stage != stage) {
                const size_t next = split_.parts[site].ops.size();
                split_.turns.push_back({site, stage, {next, next, narrowed[site]}, keep != nullptr, has_emitted});
            }
            if (keep && !narrowed[site]) narrow(*keep, i);
            narrowed[site] = keep != nullptr;
            add_op(i);
            has_emitted |= std::holds_alternative<op::Emit>(op);
        }
    }

    // What was sent with a row for every token must arrive before its reader narrows, to be narrowed with the rest.
    void narrow(const op::KeepOutputs& keep, size_t next_op) {
        op::KeepOutputs own;
        for (const Value value : keep.live) {
            const std::map<Site, size_t>& last_uses = values_[value.id].last_uses;
            if (!last_uses.contains(turn().site) || last_uses.at(turn().site) < next_op) continue;
            fetch(value.id);
            own.live.push_back(value);
        }
        append(std::move(own));
    }

    void add_op(size_t i) {
        std::vector<int> written;
        for (const Value value : values_of(graph_.ops[i])) {
            if (value) values_[value.id].writer == i ? written.push_back(value.id) : fetch(value.id);
        }
        append(memory_.localized(graph_.ops[i]));
        for (const int id : written) {
            Traffic& traffic = values_[id];
            traffic.holders = only(turn().site);
            if (traffic.last_uses.size() == 1) continue;
            traffic.parcel = parcels_.size();
            parcels_.push_back({whole(id), split_.turns.size(), split_.turns.size()});
            append(op::Send{whole(id), nullptr});
        }
    }

    void fetch(int id) {
        Traffic& traffic = values_[id];
        if (traffic.holders[turn().site]) return;
        traffic.holders.set(turn().site);
        if (sites_[traffic.writer] == everywhere) return append(graph_.ops[traffic.writer]);
        parcels_[traffic.parcel].last_turn = split_.turns.size();
        append(op::Receive{nullptr, whole(id)});
    }

    void address_parcels(int max_tokens) {
        const size_t width = pack(parcels_);
        split_.mail = Buffer(width * max_tokens * sizeof(float), "the values that pass between devices");
        const auto rows_of = [&](Value value) {
            return split_.mail.as<float>() + parcels_[values_[value.id].parcel].offset * max_tokens;
        };
        for (Graph& part : split_.parts) {
            for (Op& op : part.ops) {
                if (auto* const send = std::get_if<op::Send>(&op)) send->rows = rows_of(send->in);
                if (auto* const receive = std::get_if<op::Receive>(&op)) receive->rows = rows_of(receive->out);
            }
        }
    }

    void append(Op op) {
        split_.parts[turn().site].ops.push_back(std::move(op));
        ++turn().stretch.end;
    }

    SplitGraph::Turn& turn() { return split_.turns.back(); }
    Value whole(int id) const { return {id, graph_.widths[id]}; }

    const Graph& graph_;
    std::span<const Site> sites_;
    const SplitLayout& memory_;
    std::vector<Traffic> values_; // by id
    std::vector<Parcel> parcels_;
    SplitGraph split_;
};

} // namespace

SplitGraph split_graph(const Graph& graph, std::span<const Site> sites, const SplitLayout& memory, int max_tokens) {
    return Splitter(graph, sites, memory).split(max_tokens);
}

} // namespace llama::placement
