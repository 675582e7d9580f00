// What each device would have to do for some tokens, counted without running anything.
#pragma once

#include <vector>

#include "backends/placement/plan.h"

namespace llama::placement {

// All the ops of one kind on one device.
struct Workload {
    // The values are those of llama_work_kind.
    enum class Kind { products, experts, attention, scans, rest };

    Site site;
    Kind kind;
    Type type = Type::f32; // of the matrices
    bool hosted = false;   // they stay on the host, though a GPU runs their layer
    double calls = 0;
    double bytes = 0; // of weights, cached keys and values, and states
    double multiply_adds = 0;
    double values = 0; // floats that pass from op to op
};

// For `n_tokens` of one sequence that follow `depth` others, with only the last one's output. Tokens are taken to
// choose their experts evenly. A lone token passes an encoder by.
std::vector<Workload> count_work(const Graph& graph, const Plan& plan, const Demand& context, int n_tokens, int depth);

} // namespace llama::placement
