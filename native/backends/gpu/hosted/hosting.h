// A GPU that runs layers whose larger matrices stay on the host. The host multiplies by those, but for the experts that
// the device has in a cache, and for long prompts, when they pass through the device a block at a time.
#pragma once

#include <set>

#include "graph/weight.h"

namespace llama::gpu {

enum class CacheMode {
    background, // an expert is used as soon as it has arrived
    repeatable, // a step waits for those that the one before it asked for
    frozen,     // the first prompt fills it, and it never changes again
};

struct Hosting {
    std::set<const Weight*> matrices = {};
    int n_slots = 0; // in the cache, for each layer's experts
    CacheMode mode = CacheMode::background;
    int longest_segment = 0;  // in tokens. 0: nothing is streamed
    int shortest_segment = 0; // 0: as measured
};

} // namespace llama::gpu
