// Puts a model's weights on the devices that the caller allows, and says where they went.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/placement/plan.h"
#include "backends/registry.h"

namespace llama::placement {

struct Request {
    Devices devices;
    Wishes wishes = {};
    size_t projector_bytes = 0; // The main GPU keeps this much for a projector, unless it is over half of its room.
};

class Placement {
public:
    // The draft head, if there is one, is only given room.
    Placement(const Graph& graph, const Graph* draft_head, const Request& request, const LoadOptions& options);

    const Residence& residence() const { return *residence_; }
    int n_gpu_layers() const { return plan_.n_gpu_layers(); }
    const Backend& projector_backend() const { return *projector_backend_; }
    // One line.
    const std::string& summary() const { return summary_; }
    // The most tokens, up to `most`, that the GPUs have room for when they are kept so.
    int longest_context(int most, Type key_type, Type value_type, bool whole_windows) const;

private:
    std::vector<size_t> room_; // by GPU
    Demand context_;
    Plan plan_;
    std::unique_ptr<Residence> residence_;
    const Backend* projector_backend_;
    std::string summary_;
};

} // namespace llama::placement
