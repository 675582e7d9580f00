#pragma once

#include <cstddef>
#include <vector>

#include "graph/graph.h"

namespace llama {

// Where a graph's values live in one arena, in floats. Values that are never alive together share space. The result
// has no place here: it is written straight to the caller's memory.
struct BufferPlan {
    struct Place {
        size_t offset = 0;
        size_t stride = 0;
    };

    std::vector<Place> places; // by value id
    size_t size = 0;
};

BufferPlan plan_buffers(const Graph& graph, int max_tokens);

} // namespace llama
