// What a context will need of a device, before there is one.
#pragma once

#include <algorithm>

#include "graph/graph.h"

namespace llama::placement {

// The context to leave room for, which takes its memory only as it fills.
struct Demand {
    int n_ctx = 0; // until settle_length(), 0 is the usual
    int n_ubatch = 512;
    int n_sequences = 1;
    int n_checkpoints = 8;
    bool whole_windows = false;
    Type key_type = Type::f16;
    Type value_type = Type::f16;
    bool all_logits = false; // of a whole micro-batch
    bool drafts = false;     // with the model's multi-token head

    void settle_length(int n_ctx_train) {
        constexpr int usual = 8192;
        if (n_ctx == 0) n_ctx = std::min(n_ctx_train, usual);
    }

    // The most that a micro-batch has. An encoder reads a whole text at once.
    int n_rows(const Graph& graph) const { return graph.n_encoder_ops > 0 ? n_ctx : std::min(n_ubatch, n_ctx); }
};

// With the context's types for keys and values.
MemoryLayout with_types(MemoryLayout memory, const Demand& context);
// The most that a full context holds.
ByPool<size_t> pages_of_context(const MemoryLayout& memory, const Demand& context);
// What a GPU needs for its part of a full context.
size_t bytes_of_context(MemoryLayout memory, const Demand& context);

} // namespace llama::placement
