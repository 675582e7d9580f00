// One graph cut into one for each device.
#pragma once

#include <span>
#include <vector>

#include "backends/placement/split_memory.h"
#include "base/buffer.h"
#include "graph/micro_batch.h"

namespace llama::placement {

struct SplitGraph {
    // A device's go at a micro-batch.
    struct Turn {
        Site site;
        Stage stage;
        MicroBatch::Stretch stretch;
        bool for_outputs; // it comes after the whole graph's op::KeepOutputs,
        bool for_result;  // or after its op::Emit
    };

    std::vector<Graph> parts; // by site. Values keep their ids
    std::vector<Turn> turns;
    Buffer mail; // what op::Send and op::Receive point to
};

// `max_tokens` counts those of a whole segment. With none the parts can be measured and loaded, but not run.
SplitGraph split_graph(const Graph& graph, std::span<const Site> sites, const SplitLayout& memory, int max_tokens = 0);

} // namespace llama::placement
