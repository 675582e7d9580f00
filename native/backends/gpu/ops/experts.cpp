#include "backends/gpu/scripter.h"

namespace llama::gpu {

void write(const op::Route& op, Scripter& s) {
    const Routing& routing = op.routing;
    s.launch_by_row("route_tokens", 1,
                    RouteArguments{s.rows(op.logits), s.rows(op.experts), s.rows(op.shares), s.weights.floats(op.bias),
                                   s.weights.floats(op.expert_scales), op.normalize, routing.sigmoid,
                                   static_cast<uint>(routing.n_groups), static_cast<uint>(routing.n_open_groups),
                                   routing.scale});
}

void write(const op::MixExperts& op, Scripter& s) {
    s.launch_by_row("mix_experts", op.out.width,
                    MixArguments{s.rows(op.results), s.rows(op.shares), s.rows(op.residual), s.rows(op.out), op.scale});
}

} // namespace llama::gpu
