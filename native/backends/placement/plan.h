// How much of a model goes to each GPU. It follows from sizes alone, and touches no device.
#pragma once

#include <limits>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "backends/placement/demand.h"
#include "backends/placement/hosting.h"
#include "backends/placement/sites.h"

namespace llama::placement {

struct Wishes {
    static constexpr int all = std::numeric_limits<int>::max();

    int n_gpu_layers = all;         // the most. They are the last ones, and the output goes with them
    int n_host_expert_layers = 0;   // the fewest whose experts stay on the host. They are the first ones
    std::vector<float> shares = {}; // of the layers, for each GPU. Empty: by the room that each has
    int main_gpu = 0;               // it takes them all if it can
    Demand context = {};
    // For what does not fit, if no layers or experts have been sent to the host by the fields above.
    std::optional<gpu::CacheMode> expert_cache = {};
    std::optional<int> shortest_segment = {}; // of a prompt that weights are streamed for. 0: as measured

    // For a GPU that shares the host's memory. It has no link to spare, and would only hold the same weights twice.
    void forgo_hosting() { expert_cache = {}, shortest_segment = {}; }
};

struct Plan {
    // What one device holds.
    struct Part {
        int n_layers = 0;
        size_t weight_bytes = 0;
        size_t scratch_bytes = 0; // with all of a multi-token head but its cache
        MemoryLayout memory = {};
        HostingPlan hosted = {}; // which weight_bytes does not count
    };

    std::vector<Site> sites; // by op
    std::vector<Part> parts; // by site
    Site output = host;
    int n_host_expert_layers = 0;              // of those on GPUs
    std::map<std::string, int> obstacles = {}; // how many of those layers' ops each sends to the host
    int n_layers_wanted = 0;                   // on GPUs
    int longest_segment = 0;                   // if weights are streamed

    int n_gpu_layers() const {
        int count = 0;
        for (const Part& part : std::span(parts).subspan(1)) count += part.n_layers;
        return count;
    }
};

// `room` has the bytes that each GPU may be given. What does not fit stays on the host: experts first, then other
// matrices if they may be streamed, then layers.
Plan make_plan(const Graph& graph, std::span<const size_t> room, const Wishes& wishes,
               const Graph* draft_head = nullptr);

// What a GPU may be given. A margin is left for the driver, for other programs, and for what no plan foresees, such as
// adapters.
size_t room_in(size_t total_bytes, size_t free_bytes);

// The most tokens, up to context.n_ctx, that the plan leaves room for.
int longest_context(const Plan& plan, std::span<const size_t> room, Demand context);

} // namespace llama::placement
