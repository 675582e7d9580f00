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

    Hyperparameters(const ArchitectureKeys& keys, int n_tokens);

    int n_vocab;
    int n_ctx_train;
    int n_embd;
    int n_layer;
    int n_draft_layers; // they follow the others in the file, and predict further tokens
    std::vector<LayerSizes> layers;
    int n_head; // the most in any layer
    int n_head_kv;
    int key_size;
    int value_size;
    int n_expert;
    int n_expert_used;
    float norm_epsilon;
    Pooling pooling;
    Rope rope;
    int n_ctx = 0; // the length that a context plans on for a sequence, which LongRoPE follows
};

} // namespace llama
