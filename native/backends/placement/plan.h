// How much of a model goes to each GPU. It follows from sizes alone, and touches no device.
#pragma once

#include <limits>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "backends/placement/hosting.h"
#include "backends/placement/sites.h"

namespace llama::placement {

// The context to leave room for, which takes its memory only as it fills.
struct Demand {
    static constexpr int usual_n_ctx = 8192;

    int n_ctx = 0; // Model takes 0 for the usual, or its own length if that is less
    int n_ubatch = 512;
    int n_sequences = 1;
    int n_checkpoints = 8;
    bool whole_windows = false;
    Type key_type = Type::f16;
    Type value_type = Type::f16;
    bool all_logits = false; // of a whole micro-batch
    bool drafts = false;     // with the model's multi-token head
};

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

// With the context's types for keys and values.
MemoryLayout with_types(MemoryLayout memory, const Demand& context);
// The most that a full context holds.
ByPool<size_t> pages_of_context(const MemoryLayout& memory, const Demand& context);
// What a GPU needs for its part of a full context.
size_t bytes_of_context(MemoryLayout memory, const Demand& context);

// The most tokens, up to context.n_ctx, that the plan leaves room for.
int longest_context(const Plan& plan, std::span<const size_t> room, Demand context);

} // namespace llama::placement
