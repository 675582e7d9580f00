#pragma once

#include <optional>

#include "model/decoder.h"

namespace llama {

struct Attention {
    static constexpr const Role* norm = &role::attention_norm;

    struct Heads {
        Value queries, keys, values;
    };

    // Checkpoints pair the halves of a head, so for `adjacent` the converter reorders the rows of Q and K.
    RopePairs pairs = RopePairs::halves;
    std::optional<Rope> rope = {};   // if not the model's. Rope{} turns nothing
    std::optional<float> scale = {}; // of the scores, if not the usual one
    bool qk_norm = false;            // of each head
    bool fused = false;              // the converter writes Q, K and V as one matrix. A file may have either form
    int window = 0;
    float cap = 0;
    bool sinks = false;
    op::RopeStore::Sharpening sharpening = {};
    int key_size = 0; // 0: the model's
    int value_size = 0;
    bool in_encoder = false; // every token sees all, and nothing is kept

    Value apply(const Layer& layer, Value in, Onto onto) const;

    // Its stages, for a family that does one of them in its own way. With no keys, `attend` reads the given cache.
    // `project` makes `query_parts` sets of rows for each query head.
    Heads project(const Layer& layer, Value in, int query_parts = 1) const;
    Heads norm_heads(const Layer& layer, Heads heads) const;
    Value attend(const Layer& layer, Heads heads, std::optional<int> cache = {}) const;
    KvShape shape(const Layer& layer) const;
};

// The window of each layer, or 0, by attention.sliding_window and its pattern. Where the file states no pattern, every
// `period`-th layer sees everything; with a period of 0, none does.
std::vector<int> sliding_windows(const Decoder& decoder, int period, int default_window = 0);

// The RoPE of the windowed layers, in a family that gives them their own. It is never scaled.
Rope local_rope(const Decoder& decoder, int key_size);

// By attention.temperature_scale.
op::RopeStore::Sharpening stated_sharpening(const Decoder& decoder);

// For a family with a norm on both sides of each block.
inline constexpr Norms around_attention{&role::attention_norm, &role::post_attention_norm},
    around_mlp{&role::mlp_norm, &role::post_mlp_norm};

} // namespace llama
