// The table of tensor roles: the one place that knows a tensor's names, shape and kind.
#pragma once

#include <array>
#include <string_view>

#include "model/hyperparameters.h"

namespace llama {

// The values are those of llama_transform.
enum class Transform { none, pair_rotary, first_half, second_half, rope_factors };

// What the quantizer's mixes tell apart. An exact tensor is small and sensitive, and is never quantized.
enum class QuantRole { exact, embedding, output, query, key, value, attention_output, gate, up, down, other };

struct Role {
    using Extent = int (*)(const Hyperparameters&);

    // Both without ".weight" or ".bias". A '#' stands for the layer.
    std::string_view name;
    std::string_view checkpoint_name;
    std::array<Extent, 3> shape; // columns, rows and experts, as far as it has them
    QuantRole quant_role = QuantRole::exact;
    Transform transform = Transform::none;
};

namespace role {

inline int vocab(const Hyperparameters& h) { return h.n_vocab; }
inline int embd(const Hyperparameters& h) { return h.n_embd; }
inline int ff(const Hyperparameters& h) { return h.n_ff; }
inline int experts(const Hyperparameters& h) { return h.n_expert; }
inline int queries(const Hyperparameters& h) { return h.n_head * h.key_size; }
inline int keys(const Hyperparameters& h) { return h.n_head_kv * h.key_size; }
inline int values(const Hyperparameters& h) { return h.n_head_kv * h.value_size; }
inline int attended(const Hyperparameters& h) { return h.n_head * h.value_size; }
inline int rope_pairs(const Hyperparameters& h) { return h.rope_dimensions / 2; }

using As = QuantRole;
using enum Transform;

// clang-format off
inline constexpr Role
token_embedding  {"token_embd",          "model.embed_tokens",                            {embd, vocab},       As::embedding},
output_norm      {"output_norm",         "model.norm",                                    {embd}},
output_head      {"output",              "lm_head",                                       {embd, vocab},       As::output},
rope_divisors    {"rope_freqs",          "",                                              {rope_pairs},        As::exact, rope_factors},

attention_norm   {"blk.#.attn_norm",     "model.layers.#.input_layernorm",                {embd}},
query            {"blk.#.attn_q",        "model.layers.#.self_attn.q_proj",               {embd, queries},     As::query},
key              {"blk.#.attn_k",        "model.layers.#.self_attn.k_proj",               {embd, keys},        As::key},
value            {"blk.#.attn_v",        "model.layers.#.self_attn.v_proj",               {embd, values},      As::value},
attention_output {"blk.#.attn_output",   "model.layers.#.self_attn.o_proj",               {attended, embd},    As::attention_output},

mlp_norm         {"blk.#.ffn_norm",      "model.layers.#.post_attention_layernorm",       {embd}},
mlp_gate         {"blk.#.ffn_gate",      "model.layers.#.mlp.gate_proj",                  {embd, ff},          As::gate},
mlp_up           {"blk.#.ffn_up",        "model.layers.#.mlp.up_proj",                    {embd, ff},          As::up},
mlp_down         {"blk.#.ffn_down",      "model.layers.#.mlp.down_proj",                  {ff, embd},          As::down},

router           {"blk.#.ffn_gate_inp",  "model.layers.#.block_sparse_moe.router.layer",  {embd, experts}},
expert_gate      {"blk.#.ffn_gate_exps", "model.layers.#.block_sparse_moe.input_linear",  {embd, ff, experts}, As::gate, first_half},
expert_up        {"blk.#.ffn_up_exps",   "model.layers.#.block_sparse_moe.input_linear",  {embd, ff, experts}, As::up, second_half},
expert_down      {"blk.#.ffn_down_exps", "model.layers.#.block_sparse_moe.output_linear", {ff, embd, experts}, As::down};
// clang-format on

} // namespace role
} // namespace llama
