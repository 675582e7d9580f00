// What RWKV 6 and 7 share.
#pragma once

#include "model/blocks/recurrent.h"

namespace llama {

namespace role {

// clang-format off
inline constexpr Role
rwkv_query      {"blk.#.time_mix_receptance", "model.layers.#.attn.r_proj"
                                              " | model.layers.#.attention.receptance", As::other},
rwkv_key        {"blk.#.time_mix_key",        "model.layers.#.attn.k_proj"
                                              " | model.layers.#.attention.key", As::other},
rwkv_value      {"blk.#.time_mix_value",      "model.layers.#.attn.v_proj"
                                              " | model.layers.#.attention.value", As::other},
rwkv_output     {"blk.#.time_mix_output",     "model.layers.#.attn.o_proj"
                                              " | model.layers.#.attention.output", As::other},
rwkv_blends     {"blk.#.time_mix_lerp_fused", "model.layers.#.blend.*"},
rwkv_mlp_norm   {"blk.#.attn_norm_2",         "model.layers.#.ffn_norm | model.layers.#.ln2"};
// clang-format on

} // namespace role

// Blends each token with the one before it, by shares that are learned for each column.
class TokenShift {
public:
    TokenShift(Graph& graph, Value in);

    Value blend(Operand shares) const;
    // `shares` has `count` sets, and each gives one blend.
    std::vector<Value> blends(Operand shares, int count) const;

private:
    Graph& graph_;
    Value in_, difference_;
};

struct ChannelMix {
    static constexpr const Role* norm = &role::rwkv_mlp_norm;

    bool gated = false;

    Value apply(const Layer& layer, Value in, Onto onto) const;
};

int rwkv_head_count(const Decoder& decoder);
Value norm_rwkv_heads(const Layer& layer, Value scanned, Value residual = {});
void embed_for_rwkv(Decoder& decoder);

// `blend_stem` and each of the `blends`' letters name the checkpoint's tensors that are stacked into one.
void write_rwkv(Checkpoint& checkpoint, std::string_view blend_stem, std::string_view blends);

} // namespace llama
