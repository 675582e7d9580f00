#include "backends/placement/footprint.h"

#include <algorithm>

#include "backends/placement/split_graph.h"
#include "graph/buffer_plan.h"

namespace llama::placement {
namespace {

// The arena, a product's quantized input in blocks of each size, and one token's result.
size_t bytes_of_host_scratch(const Graph& graph, int n_rows) {
    size_t widest_input[2] = {};
    for (const Op& op : graph.ops) {
        const auto* const matmul = std::get_if<op::MatMul>(&op);
        if (!matmul) continue;
        const uint32_t block_size = info(matmul->products.front().linear.weight->type).block_size;
        size_t& widest = widest_input[block_size == 256];
        if (block_size > 1) widest = std::max<size_t>(widest, matmul->in.width);
    }
    const size_t inputs = (widest_input[0] + widest_input[1]) * n_rows;
    return (plan_buffers(graph, n_rows).size + graph.result.width) * sizeof(float) + inputs + inputs / 4;
}

Footprint footprint_on_host(const Graph& graph, const Demand& context) {
    Footprint footprint;
    for (const auto& [weight, use] : weights_of(graph)) {
        if (use.elementwise) footprint.weights += weight->bytes_as_floats();
        if (use.multiplied || use.looked_up) (use.multiplied ? footprint.weights : footprint.tables) += weight->bytes();
    }
    const MemoryLayout memory = with_types(graph.memory, context);
    const ByPool<size_t> n_pages = pages_of_context(memory, context);
    for (const Pool pool : all_pools) {
        footprint.context += n_pages[pool] * memory.slot_bytes(pool) * (pool == Pool::state ? 1 : page_slots);
    }
    footprint.scratch = bytes_of_host_scratch(graph, context.n_rows(graph));
    return footprint;
}

} // namespace

std::vector<Footprint> footprints_of(const Graph& graph, const Plan& plan, const Demand& context) {
    const int n_sites = static_cast<int>(plan.parts.size());
    std::vector<Footprint> footprints(n_sites);
    if (plan.n_gpu_layers() == 0) {
        footprints[host] = footprint_on_host(graph, context);
        return footprints;
    }
    if (std::ranges::count(plan.sites, host) > 0) {
        const SplitGraph split = split_graph(graph, plan.sites, SplitLayout(graph, plan.sites, n_sites));
        footprints[host] = footprint_on_host(split.parts[host], context);
    }
    footprints[host].tables = 0;
    for (const auto& [weight, use] : weights_of(graph)) {
        if (use.looked_up && !use.multiplied) footprints[host].tables += weight->bytes();
    }

    Demand in_segments = context;
    in_segments.n_ubatch = std::max(context.n_ubatch, plan.longest_segment);
    for (Site site = host + 1; site < n_sites; ++site) {
        const Plan::Part& part = plan.parts[site];
        footprints[host].weights += part.hosted.hosted_bytes;
        footprints[site] = {.weights = part.weight_bytes,
                            .borrowed = part.hosted.borrowing_bytes,
                            .context = bytes_of_context(part.memory, in_segments),
                            .scratch = part.scratch_bytes};
    }
    return footprints;
}

} // namespace llama::placement
