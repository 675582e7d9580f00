// The stretches of a graph that multiply by hosted matrices, and the device memory that serves them.
#pragma once

#include <vector>

#include "backends/gpu/weights.h"

namespace llama::gpu {

// Neighbouring ops that the host can run by itself: all that a choice of experts decides, or a few dense products.
struct HostedBlock {
    size_t begin, end;                // in Graph::ops
    Value experts;                    // the choice, if there is one
    std::vector<Linear> linears = {}; // the hosted ones
    std::vector<Value> inputs = {};   // what it takes from earlier ops
    std::vector<Value> outputs = {};  // and leaves for later ones
    size_t cut = 0;                   // the op since the last block before which the fewest floats are alive,
    std::vector<Value> carried = {};  // and those values

    const Weight* key() const { return linears.front().weight; }
    int n_experts() const { return key()->experts; }
    // Of its matrices, one after another.
    size_t bytes() const;
};

std::vector<HostedBlock> find_blocks(const Graph& graph, const WeightSet& hosted);

// With room for so many of a block's experts, and their biases.
size_t bytes_of_cache(const HostedBlock& block, int n_slots);
// Biases are copied in cells.
bool can_be_cached(const HostedBlock& block);
// For each token of a segment.
size_t carried_bytes(std::span<const HostedBlock> blocks);
size_t largest_block(std::span<const HostedBlock> blocks);

} // namespace llama::gpu
