// What a device does for micro-batches of one shape.
#pragma once

#include <functional>

#include "backends/gpu/launch.h"
#include "graph/micro_batch.h"

namespace llama::gpu {

// All that launches depend on. Tokens, positions and pages reach the kernels through memory instead.
struct Shape {
    Shape(const Graph& graph, const MicroBatch& batch);

    size_t begin, end; // of the ops
    uint n_tokens, n_first_rows, n_outputs, n_runs, longest_run;
    // Of any run, and of them all. Both are rounded up, so that a growing sequence seldom changes them.
    uint most_slots, most_pages;
    bool single_steps; // each token is of a sequence of its own
    bool has_tokens, has_vectors, wants_result, wants_embeddings;
    bool observed; // so every product's input must exist
    bool shows_routes;
    uint64_t detour = 0; // its key

    auto operator<=>(const Shape&) const = default;
};

// The bytes that a script needs of each of its executor's buffers.
struct Extents {
    size_t inbox = 0;   // what the host writes before a run, which is copied to the device at once
    size_t outbox = 0;  // what it reads after
    size_t scratch = 0; // for any one op
    size_t result = 0;
};

struct Script {
    // Each is called with its place in the inbox or the outbox.
    struct Errand {
        size_t offset;
        std::function<void(const MicroBatch&, std::byte*)> run;
    };

    std::vector<Launch> launches;
    std::vector<Errand> before, after;
    Extents extents;
};

} // namespace llama::gpu
