// Which matrices a GPU leaves on the host, so that it can run more layers than it has room for.
#pragma once

#include <optional>

#include "backends/gpu/hosted/hosting.h"
#include "graph/graph.h"

namespace llama::placement {

struct HostingPlan {
    gpu::Hosting hosting = {};
    size_t hosted_bytes = 0;
    size_t borrowing_bytes = 0; // of the device, for the cache and the stream
    int n_expert_layers = 0, n_dense_matrices = 0;
};

// `wanted` has the settings, and `room` is for the graph's weights and for borrowing. Nothing if that cannot do.
std::optional<HostingPlan> plan_hosting(const Graph& graph, size_t room, const gpu::Hosting& wanted, bool caches);

} // namespace llama::placement
