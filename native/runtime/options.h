#pragma once

#include <cstdint>
#include <optional>

#include "memory/memory.h"
#include "model/decoder.h"

namespace llama {

// Changes to a model's RoPE. Zero leaves a number as it is.
struct RopeOverrides {
    enum class Scaling { own = -1, none, linear, yarn, long_rope }; // as llama_rope_scaling_type

    Scaling scaling = Scaling::own;
    float base = 0;
    float scale = 0;
    float magnitude = 0;
    std::optional<float> yarn_mix = {};
    float fast_turns = 0;
    float slow_turns = 0;
    int64_t original_length = 0;
};

struct ContextOptions {
    static constexpr int64_t max_tokens = 1 << 30;
    static constexpr int64_t max_micro_batch = 1 << 16;
    static constexpr int64_t max_sequences = 4096;

    int64_t n_ctx = 0; // 0: the model's own, or what its GPUs have room for
    int64_t n_ubatch = 512;
    int64_t n_sequences = 1;
    bool spare_sequences = false; // allow at least 256 ids
    int n_threads = 0;            // as in Context::set_threads
    int n_threads_batch = 0;
    Type key_type = Type::f16;
    Type value_type = Type::f16;
    int64_t n_checkpoints = MemoryOptions{}.n_checkpoints;
    bool whole_windows = false;
    RopeOverrides rope = {};
    std::optional<Pooling> pooling = {}; // if not the model's own
    // Only these. After the first layer batches bring hidden states, and before the last they are the "logits".
    // Every token of such a batch must want them.
    std::optional<LayerRange> layers = {};
};

int checked_count(const char* name, int64_t value, int64_t highest);
int context_length(const Hyperparameters& sizes, const ContextOptions& options);
// The model's settings as a context with these options has them.
Hyperparameters with_options(Hyperparameters sizes, const ContextOptions& options);
Graph with_kv_types(Graph graph, const ContextOptions& options);
MemoryOptions memory_options(const ContextOptions& options);

} // namespace llama
