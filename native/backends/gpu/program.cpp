#include "backends/gpu/program.h"

namespace llama::gpu {
namespace {

// Logits that are squashed afterwards go straight to the result. Room for those of every token would dwarf all else.
void squash_in_place(Graph& graph) {
    if (graph.ops.size() < 2) return;
    auto* const last = std::get_if<op::Elementwise>(&graph.ops.back());
    auto* const matmul = std::get_if<op::MatMul>(&graph.ops.end()[-2]);
    if (!last || !matmul || last->out.id != graph.result.id || last->factor || last->residual) return;
    Value& logits = matmul->products.back().out;
    if (last->in.value.id == logits.id && last->in.value.width == logits.width) last->in.value = logits = graph.result;
}

} // namespace

Program::Program(Graph source, int max_tokens) : graph(std::move(source)), last_uses_(graph.widths.size()) {
    squash_in_place(graph);
    plan = plan_buffers(graph, max_tokens);
    for (size_t i = 0; i < graph.ops.size(); ++i) {
        for (const Value value : values_of(graph.ops[i])) {
            if (value) last_uses_[value.id] = i;
        }
    }
}

const op::Norm* Program::norm_before(size_t index) const {
    if (index == 0 || index >= graph.ops.size()) return nullptr;
    const auto* const norm = std::get_if<op::Norm>(&graph.ops[index - 1]);
    const auto* const matmul = std::get_if<op::MatMul>(&graph.ops[index]);
    if (!norm || !matmul || !norm->gain || norm->bias || norm->centred || norm->residual) return nullptr;
    const int width = norm->in.width, id = norm->out.id;
    const bool whole =
        norm->size == width && matmul->columns() == width && matmul->in.width == width && width % 32 == 0;
    const bool only_input = matmul->in.id == id && last_uses_[id] == index && id != graph.result.id &&
                            std::ranges::count(matmul->values(), id, &Value::id) == 1;
    // Otherwise the product's results may have taken its place.
    const bool input_lasts = last_uses_[norm->in.id] >= index;
    return whole && only_input && input_lasts ? norm : nullptr;
}

} // namespace llama::gpu
