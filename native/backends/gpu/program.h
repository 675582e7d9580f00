#pragma once

#include "graph/buffer_plan.h"

namespace llama::gpu {

// A graph, with the places of its values.
struct Program {
    Program(Graph source, int max_tokens);

    // The norm that comes just before a product, if nothing else reads it and the product could apply it instead.
    const op::Norm* norm_before(size_t index) const;

    Graph graph;
    BufferPlan plan;

private:
    std::vector<size_t> last_uses_; // by value id
};

} // namespace llama::gpu
