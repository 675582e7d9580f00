#pragma once

#include <vector>

#include "model/keys.h"
#include "model/rope.h"

namespace llama {

// How a sequence's embeddings become one. The values are those of llama_pooling_type.
enum class Pooling { none, mean, first, last, rank };

// What may differ from layer to layer. It is 0 where a layer has no such part.
struct LayerSizes {
    int n_ff = 0;
    int n_head = 0;
    int n_head_kv = 0;
};

// The sizes that all families state alike.
struct Hyperparameters {
    static constexpr int max_layers = 4096;
    static constexpr int max_width = 1 << 24;
    static constexpr int max_heads = 4096;
    static constexpr int max_head_size = 4096;
    static constexpr int max_experts = 4096;
    static constexpr int max_length = 0x7fffffff;

    Hyperparameters() = default;
    Hyperparameters(const ArchitectureKeys& keys, int n_tokens);

    int n_vocab = 0;
    int n_ctx_train = 0;
    int n_embd = 0;
    int n_layer = 0;
    int n_draft_layers = 0; // they follow the others in the file, and predict further tokens
    std::vector<LayerSizes> layers;
    int n_head = 0; // the most in any layer
    int n_head_kv = 0;
    int key_size = 0;
    int value_size = 0;
    int n_expert = 0;
    int n_expert_used = 0;
    float norm_epsilon = 0;
    Pooling pooling = Pooling::none;
    Rope rope;
    int n_ctx = 0; // the length that a context plans on for a sequence, which LongRoPE follows
};

} // namespace llama
