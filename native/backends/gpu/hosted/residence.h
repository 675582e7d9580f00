#pragma once

#include "backends/gpu/heap.h"
#include "backends/gpu/hosted/hosting.h"
#include "graph/backend.h"

namespace llama::gpu {

// Loads the hosted matrices on `host`, and the graph's other weights on the device.
std::unique_ptr<Residence> load_hosting(std::shared_ptr<Heap> heap, const Graph& graph, const LoadOptions& options,
                                        const Backend& host, const Hosting& hosting);

} // namespace llama::gpu
