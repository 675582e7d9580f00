// The table of tensor roles: the one place that knows a tensor's names and kind. A role that only one family has
// stands in that family's file.
#pragma once

#include <string_view>

#include "graph/weight.h"

namespace llama {

// What the quantizer's mixes tell apart. An exact tensor is small and sensitive, and is never quantized.
enum class QuantRole { exact, embedding, output, query, key, value, attention_output, gate, up, down, other };

struct Role {
    std::string_view name; // in a GGUF file, less the suffix. A '#' stands for the layer
    // How to make it from a checkpoint, as llama_layout_tensor describes: "tensor; step; step | other tensor".
    std::string_view recipes;
    QuantRole quant_role = QuantRole::exact;
    std::string_view suffix = ".weight";

    Seat seat_in(int layer) const {
        if (name.find("blk.#") == name.npos) return {};
        return {layer, name.starts_with("enc."), name.find(".ffn_") != name.npos};
    }
};

namespace role {

using As = QuantRole;

// clang-format off
inline constexpr Role
token_embedding    {"token_embd",               "model.embed_tokens",                         As::embedding},
position_embedding {"position_embd",            "embeddings.position_embeddings"},
classifier         {"cls.output",               "score | classifier.out_proj | classifier"},
output_norm        {"output_norm",              "model.norm"},
output_head        {"output",                   "lm_head",                                    As::output},
rope_divisors      {"rope_freqs",               ""},
long_rope_divisors {"rope_factors_long",        ""},
short_rope_divisors{"rope_factors_short",       ""},

attention_norm     {"blk.#.attn_norm",          "model.layers.#.input_layernorm"},
query              {"blk.#.attn_q",             "model.layers.#.self_attn.q_proj",            As::query},
key                {"blk.#.attn_k",             "model.layers.#.self_attn.k_proj",            As::key},
value              {"blk.#.attn_v",             "model.layers.#.self_attn.v_proj",            As::value},
query_key_value    {"blk.#.attn_qkv",           "model.layers.#.self_attn.qkv_proj",          As::value},
query_norm         {"blk.#.attn_q_norm",        "model.layers.#.self_attn.q_norm"},
key_norm           {"blk.#.attn_k_norm",        "model.layers.#.self_attn.k_norm"},
attention_sinks    {"blk.#.attn_sinks",         "model.layers.#.self_attn.sinks"},
attention_output   {"blk.#.attn_output",        "model.layers.#.self_attn.o_proj",            As::attention_output},
post_attention_norm{"blk.#.post_attention_norm","model.layers.#.post_attention_layernorm"},

mlp_norm           {"blk.#.ffn_norm",           "model.layers.#.post_attention_layernorm"},
mlp_gate           {"blk.#.ffn_gate",           "model.layers.#.mlp.gate_proj",               As::gate},
mlp_up             {"blk.#.ffn_up",             "model.layers.#.mlp.up_proj",                 As::up},
mlp_down           {"blk.#.ffn_down",           "model.layers.#.mlp.down_proj",               As::down},
post_mlp_norm      {"blk.#.post_ffw_norm",      "model.layers.#.post_feedforward_layernorm"},

router             {"blk.#.ffn_gate_inp",       "model.layers.#.block_sparse_moe.router.layer"
                                                " | model.layers.#.mlp.gate"
                                                " | model.layers.#.block_sparse_moe.gate"},
choice_bias        {"blk.#.exp_probs_b",        "model.layers.#.mlp.gate.e_score_correction"},
expert_gate        {"blk.#.ffn_gate_exps",      "model.layers.#.block_sparse_moe.input_linear; each; half 0"
                                                " | model.layers.#.mlp.experts.*.gate_proj"
                                                " | model.layers.#.block_sparse_moe.experts.*.w1"
                                                " | model.layers.#.mlp.experts.gate_up_proj; each; half 0", As::gate},
expert_up          {"blk.#.ffn_up_exps",        "model.layers.#.block_sparse_moe.input_linear; each; half 1"
                                                " | model.layers.#.mlp.experts.*.up_proj"
                                                " | model.layers.#.block_sparse_moe.experts.*.w3"
                                                " | model.layers.#.mlp.experts.gate_up_proj; each; half 1", As::up},
expert_gate_up     {"blk.#.ffn_gate_up_exps",   "",                                           As::up},
expert_down        {"blk.#.ffn_down_exps",      "model.layers.#.block_sparse_moe.output_linear"
                                                " | model.layers.#.mlp.experts.*.down_proj"
                                                " | model.layers.#.block_sparse_moe.experts.*.w2"
                                                " | model.layers.#.mlp.experts.down_proj",    As::down},
shared_gate        {"blk.#.ffn_gate_shexp",     "model.layers.#.mlp.shared_expert.gate_proj", As::gate},
shared_up          {"blk.#.ffn_up_shexp",       "model.layers.#.mlp.shared_expert.up_proj",   As::up},
shared_down        {"blk.#.ffn_down_shexp",     "model.layers.#.mlp.shared_expert.down_proj", As::down},
shared_router      {"blk.#.ffn_gate_inp_shexp", "model.layers.#.mlp.shared_expert_gate"},

draft_embedding    {"blk.#.nextn.embed_tokens", "model.layers.#.embed_tokens",                As::embedding},
draft_token_norm   {"blk.#.nextn.enorm",        "model.layers.#.enorm"},
draft_hidden_norm  {"blk.#.nextn.hnorm",        "model.layers.#.hnorm"},
draft_input        {"blk.#.nextn.eh_proj",      "model.layers.#.eh_proj",                     As::other},
draft_output_norm  {"blk.#.nextn.shared_head_norm", "model.layers.#.shared_head.norm"},
draft_output       {"blk.#.nextn.shared_head_head", "model.layers.#.shared_head.head",        As::output};
// clang-format on

} // namespace role
} // namespace llama
