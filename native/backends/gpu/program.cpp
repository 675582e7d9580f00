#include "backends/gpu/program.h"

namespace llama::gpu {
namespace {

// Logits that are squashed afterwards go straight to the result. Room for those of every token would dwarf all else.
Graph squashed_in_place(Graph graph) {
    if (graph.ops.size() < 2) return graph;
    auto* const last = std::get_if<op::Elementwise>(&graph.ops.back());
    auto* const matmul = std::get_if<op::MatMul>(&graph.ops.end()[-2]);
    if (!last || !matmul || last->out.id != graph.result.id || last->factor || last->residual) return graph;
    Value& logits = matmul->products.back().out;
    if (last->in.value.id == logits.id && last->in.value.width == logits.width) last->in.value = logits = graph.result;
    return graph;
}

} // namespace

Program::Program(Graph source, int max_tokens)
    : graph(squashed_in_place(std::move(source))), fusions(graph),
      plan(plan_buffers(fusions.with_late_reads(graph), max_tokens)) {}

} // namespace llama::gpu
