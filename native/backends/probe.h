// Small measurements of one device, which explain why a placement is as fast as it is.
#pragma once

#include <string_view>

#include "backends/gpu/limits.h"
#include "graph/graph.h"

namespace llama {

struct Probe {
    double read_rate = 0;
    gpu::UploadRates upload_rates = {}; // zeros for the host
    double launch_seconds = 0;          // to hand over one token's vector, and wait for it to come back
    // Means over the layers, for one token and without the launch. Zeros if the graph has no experts.
    double expert_bytes = 0;
    double expert_seconds = 0;
};

// The experts are copies of the graph's own, wherever those are.
Probe probe_device(std::string_view name, const Graph& graph, ThreadPool& threads);

} // namespace llama
