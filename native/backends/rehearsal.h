// Times a graph whose weights have no data, by running it on noise.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "base/thread_pool.h"
#include "graph/graph.h"

namespace llama {

// One micro-batch of a sequence, of which only the last token's output is wanted.
struct Rehearsal {
    int n_tokens;
    int depth; // the tokens that come before them
    int n_repeats;
};

// The seconds of each repeat, after one to warm up. `weights` are the graph's own, and point to noise meanwhile.
std::vector<double> rehearse(const Graph& graph, std::span<Weight> weights, std::string_view device,
                             ThreadPool& threads, const Rehearsal& batch);

} // namespace llama
