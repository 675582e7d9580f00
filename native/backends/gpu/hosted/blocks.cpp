#include "backends/gpu/hosted/blocks.h"

#include <numeric>

#include "backends/gpu/packing.h"
#include "base/arithmetic.h"

namespace llama::gpu {
namespace {

// The first and last ops that touch each value. The result outlasts them all.
struct Lives {
    explicit Lives(const Graph& graph)
        : first(graph.widths.size(), SIZE_MAX), last(graph.widths.size()), widths_before(graph.ops.size() + 2) {
        for (size_t i = 0; i < graph.ops.size(); ++i) {
            for (const Value value : values_of(graph.ops[i])) {
                if (!value) continue;
                first[value.id] = std::min(first[value.id], i);
                last[value.id] = value.id == graph.result.id ? graph.ops.size() : i;
            }
        }
        for (size_t id = 0; id < first.size(); ++id) {
            if (first[id] == SIZE_MAX) continue;
            widths_before[first[id] + 1] += graph.widths[id];
            widths_before[last[id] + 1] -= graph.widths[id];
        }
        std::partial_sum(widths_before.begin(), widths_before.end(), widths_before.begin());
    }

    bool crosses(int id, size_t op) const { return first[id] < op && last[id] >= op; }

    std::vector<size_t> first, last;
    std::vector<int64_t> widths_before; // of all that crosses to each op
};

// Such as the gating between two products.
bool is_glue(const Op& op) {
    return std::holds_alternative<op::Arrange>(op) ||
           (std::holds_alternative<op::Elementwise>(op) && weights_of(op).empty());
}

// A block of experts has their adapters too, and those come first.
std::vector<HostedBlock> find_ranges(const Graph& graph, const WeightSet& hosted) {
    std::vector<HostedBlock> blocks;
    std::map<int, size_t> first_users; // of each choice
    for (size_t i = 0; i < graph.ops.size(); ++i) {
        const auto* const matmul = std::get_if<op::MatMul>(&graph.ops[i]);
        if (!matmul) continue;
        const size_t begin = matmul->experts ? first_users.try_emplace(matmul->experts.id, i).first->second : i;
        if (!hosted.contains(matmul->products.front().linear.weight)) continue;

        const bool continues = !blocks.empty() && blocks.back().experts.id == matmul->experts.id &&
                               (matmul->experts || std::all_of(&graph.ops[blocks.back().end], &graph.ops[i], is_glue));
        HostedBlock& block = continues ? blocks.back() : blocks.emplace_back(HostedBlock{begin, i, matmul->experts});
        block.end = i + 1;
        for (const op::MatMul::Product& product : matmul->products) {
            block.linears.push_back(product.linear);
            if (product.gate) block.linears.push_back(product.gate);
        }
    }
    return blocks;
}

} // namespace

size_t HostedBlock::bytes() const {
    size_t total = 0;
    for (const Linear& linear : linears) total += round_up(packed_bytes(*linear.weight), alignment);
    return total;
}

std::vector<HostedBlock> find_blocks(const Graph& graph, const WeightSet& hosted) {
    const Lives lives(graph);
    std::vector<HostedBlock> blocks = find_ranges(graph, hosted);
    const HostedBlock* previous = nullptr;
    for (HostedBlock& block : blocks) {
        std::set<int> touched;
        for (size_t i = block.begin; i < block.end; ++i) {
            for (const Value value : values_of(graph.ops[i])) {
                if (value) touched.insert(value.id);
            }
        }
        for (const int id : touched) {
            if (lives.crosses(id, block.begin)) {
                block.inputs.push_back({id, graph.widths[id]});
            } else if (lives.crosses(id, block.end)) {
                block.outputs.push_back({id, graph.widths[id]});
            }
        }

        const auto widths = lives.widths_before.begin();
        block.cut = previous ? std::min_element(widths + previous->end, widths + block.begin + 1) - widths : 0;
        for (int id = 0; id < std::ssize(graph.widths); ++id) {
            if (lives.crosses(id, block.cut)) block.carried.push_back({id, graph.widths[id]});
        }
        previous = &block;
    }
    return blocks;
}

size_t bytes_of_cache(const HostedBlock& block, int n_slots) {
    size_t total = 0;
    for (const Linear& linear : block.linears) {
        total += round_up(n_slots * (packed_bytes(*linear.weight) / block.n_experts()), alignment);
        if (linear.bias) total += round_up(n_slots * sizeof(float) * linear.weight->rows, alignment);
    }
    return total;
}

bool can_be_cached(const HostedBlock& block) {
    return block.experts && std::ranges::none_of(block.linears, [](const Linear& linear) {
               return linear.bias && sizeof(float) * linear.weight->rows % cell_bytes != 0;
           });
}

size_t carried_bytes(std::span<const HostedBlock> blocks) {
    size_t most = 0;
    for (const HostedBlock& block : blocks) {
        size_t width = 0;
        for (const Value value : block.carried) width += value.width;
        most = std::max(most, width);
    }
    return most * sizeof(float);
}

size_t largest_block(std::span<const HostedBlock> blocks) {
    size_t most = 0;
    for (const HostedBlock& block : blocks) most = std::max(most, block.bytes());
    return most;
}

} // namespace llama::gpu
