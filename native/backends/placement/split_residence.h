#pragma once

#include <memory>
#include <span>

#include "backends/placement/sites.h"
#include "graph/backend.h"

namespace llama::placement {

// Gives each backend the weights of the ops at its site. The graphs that are later compiled on the result, whatever
// their layers or adapters, follow those weights.
std::unique_ptr<Residence> load_split(const Graph& graph, std::span<const Site> sites,
                                      std::span<const Backend* const> backends, const LoadOptions& options);

} // namespace llama::placement
