#include "backends/gpu/fusions.h"

#include <optional>

namespace llama::gpu {
namespace {

// For each value, the index of an op each time that it names it. The first is the writer's.
using Uses = std::vector<std::vector<size_t>>;

bool is_plain_rms(const op::Norm& norm, int size) {
    return norm.gain && norm.gain->columns == size && norm.gain->n_rows() == 1 && norm.size == size && !norm.bias &&
           !norm.centred && !norm.residual;
}

bool only_products_read(const Graph& graph, Value value, std::span<const size_t> readers) {
    const auto takes_it_whole = [&](size_t index) {
        const auto* const matmul = std::get_if<op::MatMul>(&graph.ops[index]);
        return matmul && matmul->in.id == value.id && matmul->in.width == value.width && matmul->shares_input() &&
               std::ranges::count(readers, index) == 1;
    };
    return !readers.empty() && value.id != graph.result.id && std::ranges::all_of(readers, takes_it_whole);
}

std::optional<Fusions::Step> step_ending_at(const Graph& graph, size_t index, const Uses& uses) {
    const auto* const attention = std::get_if<op::Attention>(&graph.ops[index]);
    const auto* const store = attention && index > 0 ? std::get_if<op::RopeStore>(&graph.ops[index - 1]) : nullptr;
    const auto passes_only_to = [&](Value written, Value read) {
        return written.id == read.id && written.width == read.width && uses[read.id].size() == 2;
    };
    if (!store || !store->out || !store->keys || store->cache != attention->cache ||
        !passes_only_to(store->out, attention->queries))
        return {};

    Fusions::Step step{index - 1, index, nullptr, nullptr, store, attention};
    const auto norm_before = [&](Value read) -> const op::Norm* {
        const auto* const norm = step.first > 0 ? std::get_if<op::Norm>(&graph.ops[step.first - 1]) : nullptr;
        if (!norm || !passes_only_to(norm->out, read) ||
            !is_plain_rms(*norm, graph.memory.caches[store->cache].key_size))
            return nullptr;
        --step.first;
        return norm;
    };
    step.key_norm = norm_before(store->keys);
    step.query_norm = norm_before(store->queries);
    return step;
}

} // namespace

Fusions::Fusions(const Graph& graph) {
    Uses uses(graph.widths.size());
    for (size_t i = 0; i < graph.ops.size(); ++i) {
        for (const Value value : values_of(graph.ops[i])) {
            if (value) uses[value.id].push_back(i);
        }
    }
    for (size_t i = 0; i < graph.ops.size(); ++i) {
        if (const auto step = step_ending_at(graph, i, uses)) steps.emplace(i, *step);
        const auto* const norm = std::get_if<op::Norm>(&graph.ops[i]);
        if (!norm || !is_plain_rms(*norm, norm->in.width) || norm->size % 32 != 0) continue;
        const auto readers = std::span(uses[norm->out.id]).subspan(1);
        if (only_products_read(graph, norm->out, readers)) product_norms[norm->out.id] = {i, readers.back(), norm};
    }
}

const Fusions::Step* Fusions::step_with(size_t index) const {
    const auto found = steps.lower_bound(index);
    return found != steps.end() && found->second.first <= index ? &found->second : nullptr;
}

Graph Fusions::with_late_reads(Graph graph) const {
    std::map<size_t, op::KeepOutputs, std::greater<>> late;
    for (const auto& [id, fused] : product_norms) late[fused.last].live.push_back(fused.norm->in);
    for (const auto& [last, step] : steps)
        late[last].live = {step.queries(), step.keys(), step.store->new_values, step.store->angles};
    for (const auto& [index, use] : late) graph.ops.insert(graph.ops.begin() + index + 1, use);
    return graph;
}

} // namespace llama::gpu
