#pragma once

#include "backends/gpu/hosted/blocks.h"

namespace llama::gpu {

// The blocks' ops alone, for the host to load their weights by.
Graph graph_of_blocks(const Graph& graph, std::span<const HostedBlock> blocks);

// Runs a graph's blocks on the host. Their inputs and outputs lie in pinned memory, where kernels write and read them.
class HostSide {
public:
    HostSide(Heap& heap, const Residence& host, const Graph& graph, std::span<const HostedBlock> blocks,
             int max_tokens);

    // Of one of a block's inputs or outputs, as the device and as the host see them.
    Rows rows(size_t block, Value value) const;
    float* floats(size_t block, Value value) const { return start_ + visits_[block].offsets.at(value.id); }

    void run(size_t block, MicroBatch batch, bool narrowed);

private:
    struct Visit {
        size_t begin = 0, end = 0;     // in graph_
        std::map<int, size_t> offsets; // by value id, in floats
    };

    std::vector<Visit> visits_; // by block
    Allocation mail_;
    float* start_;
    Graph graph_;
    std::unique_ptr<PageStore> pages_;
    std::unique_ptr<Executor> executor_;
};

} // namespace llama::gpu
