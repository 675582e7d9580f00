#pragma once

#include "backends/gpu/fusions.h"
#include "graph/buffer_plan.h"

namespace llama::gpu {

// A graph, with the places of its values.
struct Program {
    Program(Graph source, int max_tokens);
    Program(const Program&) = delete;

    const Graph graph;
    const Fusions fusions;
    const BufferPlan plan;
};

} // namespace llama::gpu
