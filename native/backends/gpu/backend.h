#pragma once

#include <memory>
#include <string>

#include "backends/gpu/device.h"
#include "backends/gpu/hosted/hosting.h"
#include "graph/backend.h"

namespace llama::gpu {

// One of a driver's devices, which is opened when a model is loaded on it.
std::unique_ptr<Backend> make_backend(Driver& driver, int index, std::string name, int score);

// The same, for one that leaves some matrices to `host`.
std::unique_ptr<Backend> make_hosting_backend(Driver& driver, int index, std::string name, const Backend& host,
                                              Hosting hosting);

// Why no GPU can run an op, or nothing if they can.
std::string obstacle_to(const Op& op, const MemoryLayout& memory);
void require_runnable(const Graph& graph);

// The most device memory that each takes. A table that is only looked up stays on the host.
size_t bytes_of_weights(const Graph& graph);
size_t bytes_of_pages(const MemoryLayout& memory, Pool pool, size_t n_pages);
// Results are for `max_outputs` tokens. A micro-batch that wants more takes more.
size_t bytes_of_scratch(const Graph& graph, int max_tokens, int max_outputs);

} // namespace llama::gpu
