// What a plan takes of each device's memory, the host's too.
#pragma once

#include <vector>

#include "backends/placement/plan.h"

namespace llama::placement {

struct Footprint {
    size_t weights = 0;
    size_t tables = 0;   // that are only looked up, and stay in the file
    size_t borrowed = 0; // for the cache of experts and the stream
    size_t context = 0;  // when it is full
    size_t scratch = 0;
};

// By site.
std::vector<Footprint> footprints_of(const Graph& graph, const Plan& plan, const Demand& context);

} // namespace llama::placement
