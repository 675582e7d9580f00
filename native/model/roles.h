// The table of tensor roles: the one place that knows a tensor's names, shape and kind.
#pragma once

#include <array>
#include <string_view>

#include "model/hyperparameters.h"

namespace llama {

// The values are those of llama_transform and llama_quant_class.
enum class Transform { none, pair_rotary, first_half, second_half, rope_factors };
enum class QuantClass { exact, embedding, output, attention, feed_forward };

struct Role {
    using Extent = int (*)(const Hyperparameters&);

    // Both without ".weight" or ".bias". A '#' stands for the layer.
    std::string_view name;
    std::string_view checkpoint_name;
    std::array<Extent, 3> shape; // columns, rows and experts, as far as it has them
    QuantClass quant_class = QuantClass::exact;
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

using enum QuantClass;
using enum Transform;

// clang-format off
inline constexpr Role
token_embedding  {"token_embd",          "model.embed_tokens",                            {embd, vocab},       embedding},
output_norm      {"output_norm",         "model.norm",                                    {embd}},
output_head      {"output",              "lm_head",                                       {embd, vocab},       output},
rope_divisors    {"rope_freqs",          "",                                              {rope_pairs},        exact, rope_factors},

attention_norm   {"blk.#.attn_norm",     "model.layers.#.input_layernorm",                {embd}},
query            {"blk.#.attn_q",        "model.layers.#.self_attn.q_proj",               {embd, queries},     attention},
key              {"blk.#.attn_k",        "model.layers.#.self_attn.k_proj",               {embd, keys},        attention},
value            {"blk.#.attn_v",        "model.layers.#.self_attn.v_proj",               {embd, values},      attention},
attention_output {"blk.#.attn_output",   "model.layers.#.self_attn.o_proj",               {attended, embd},    attention},

mlp_norm         {"blk.#.ffn_norm",      "model.layers.#.post_attention_layernorm",       {embd}},
mlp_gate         {"blk.#.ffn_gate",      "model.layers.#.mlp.gate_proj",                  {embd, ff},          feed_forward},
mlp_up           {"blk.#.ffn_up",        "model.layers.#.mlp.up_proj",                    {embd, ff},          feed_forward},
mlp_down         {"blk.#.ffn_down",      "model.layers.#.mlp.down_proj",                  {ff, embd},          feed_forward},

router           {"blk.#.ffn_gate_inp",  "model.layers.#.block_sparse_moe.router.layer",  {embd, experts}},
expert_gate      {"blk.#.ffn_gate_exps", "model.layers.#.block_sparse_moe.input_linear",  {embd, ff, experts}, feed_forward, first_half},
expert_up        {"blk.#.ffn_up_exps",   "model.layers.#.block_sparse_moe.input_linear",  {embd, ff, experts}, feed_forward, second_half},
expert_down      {"blk.#.ffn_down_exps", "model.layers.#.block_sparse_moe.output_linear", {ff, embd, experts}, feed_forward};
// clang-format on

} // namespace role
} // namespace llama
