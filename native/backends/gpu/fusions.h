// Ops that a twin may do along with later ones, which saves a launch and a trip through memory.
#pragma once

#include <map>

#include "graph/graph.h"

namespace llama::gpu {

struct Fusions {
    // The graph must outlive it.
    explicit Fusions(const Graph& graph);

    // An RMS norm that only products read.
    struct ProductNorm {
        size_t first, last; // its own index, and its last reader's
        const op::Norm* norm;
    };

    // Attention, with the ops just before it that norm, turn and store its heads. The norms may be absent.
    struct Step {
        size_t first, last;
        const op::Norm *query_norm, *key_norm;
        const op::RopeStore* store;
        const op::Attention* attention;

        Value queries() const { return query_norm ? query_norm->in : store->queries; }
        Value keys() const { return key_norm ? key_norm->in : store->keys; }
    };

    // That an op is part of, or null.
    const Step* step_with(size_t index) const;

    // The graph with a later use of each input that is then read late, for planning its buffers.
    Graph with_late_reads(Graph graph) const;

    std::map<int, ProductNorm> product_norms; // by the id of what they write
    std::map<size_t, Step> steps;             // by their last index
};

} // namespace llama::gpu
