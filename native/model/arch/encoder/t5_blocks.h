// T5's tensors, and its attention, which is unscaled and knows positions only through a bias for each distance.
#pragma once

#include <cmath>

#include "base/error.h"
#include "model/blocks.h"

namespace llama::family_t5 {

struct AttentionRoles {
    Role norm, query, key, value, output, bias;
};

struct MlpRoles {
    Role norm, gate, up, down;
};

using As = QuantRole;

// clang-format off
inline constexpr AttentionRoles
encoder_attention{
    {"enc.blk.#.attn_norm",        "encoder.block.#.layer.0.layer_norm"},
    {"enc.blk.#.attn_q",           "encoder.block.#.layer.0.SelfAttention.q",     As::query},
    {"enc.blk.#.attn_k",           "encoder.block.#.layer.0.SelfAttention.k",     As::key},
    {"enc.blk.#.attn_v",           "encoder.block.#.layer.0.SelfAttention.v",     As::value},
    {"enc.blk.#.attn_o",           "encoder.block.#.layer.0.SelfAttention.o",     As::attention_output},
    {"enc.blk.#.attn_rel_b",       "encoder.block.#.layer.0.SelfAttention.relative_attention_bias"}},
decoder_attention{
    {"dec.blk.#.attn_norm",        "decoder.block.#.layer.0.layer_norm"},
    {"dec.blk.#.attn_q",           "decoder.block.#.layer.0.SelfAttention.q",     As::query},
    {"dec.blk.#.attn_k",           "decoder.block.#.layer.0.SelfAttention.k",     As::key},
    {"dec.blk.#.attn_v",           "decoder.block.#.layer.0.SelfAttention.v",     As::value},
    {"dec.blk.#.attn_o",           "decoder.block.#.layer.0.SelfAttention.o",     As::attention_output},
    {"dec.blk.#.attn_rel_b",       "decoder.block.#.layer.0.SelfAttention.relative_attention_bias"}},
cross_attention{
    {"dec.blk.#.cross_attn_norm",  "decoder.block.#.layer.1.layer_norm"},
    {"dec.blk.#.cross_attn_q",     "decoder.block.#.layer.1.EncDecAttention.q",   As::query},
    {"dec.blk.#.cross_attn_k",     "decoder.block.#.layer.1.EncDecAttention.k",   As::key},
    {"dec.blk.#.cross_attn_v",     "decoder.block.#.layer.1.EncDecAttention.v",   As::value},
    {"dec.blk.#.cross_attn_o",     "decoder.block.#.layer.1.EncDecAttention.o",   As::attention_output},
    {"dec.blk.#.cross_attn_rel_b", ""}}; // The first models have one, which was never used.

inline constexpr MlpRoles
encoder_mlp{
    {"enc.blk.#.ffn_norm",         "encoder.block.#.layer.1.layer_norm"},
    {"enc.blk.#.ffn_gate",         "encoder.block.#.layer.1.DenseReluDense.wi_0", As::gate},
    {"enc.blk.#.ffn_up",           "encoder.block.#.layer.1.DenseReluDense.wi_1", As::up},
    {"enc.blk.#.ffn_down",         "encoder.block.#.layer.1.DenseReluDense.wo",   As::down}},
decoder_mlp{
    {"dec.blk.#.ffn_norm",         "decoder.block.#.layer.2.layer_norm"},
    {"dec.blk.#.ffn_gate",         "decoder.block.#.layer.2.DenseReluDense.wi_0", As::gate},
    {"dec.blk.#.ffn_up",           "decoder.block.#.layer.2.DenseReluDense.wi_1", As::up},
    {"dec.blk.#.ffn_down",         "decoder.block.#.layer.2.DenseReluDense.wo",   As::down}};

inline constexpr Role
encoder_norm{"enc.output_norm",    "encoder.final_layer_norm"},
decoder_norm{"dec.output_norm",    "decoder.final_layer_norm"};
// clang-format on

// Near distances have a bucket each, and those up to `reach` share the rest on a logarithmic scale.
inline int bucket_of(int distance, int n_buckets, int reach) {
    const int n_exact = n_buckets / 2;
    if (distance < n_exact) return distance;
    const auto log_ratio = [&](int far) { return static_cast<float>(std::log(static_cast<double>(far) / n_exact)); };
    const float share = log_ratio(distance) / log_ratio(reach);
    return std::min(n_exact + static_cast<int>(share * static_cast<float>(n_buckets - n_exact)), n_buckets - 1);
}

// The first layer's table serves those that have none. An encoder gives half of its buckets to later keys.
inline op::Attention::DistanceBias distance_bias(const Layer& layer, const Role& role, bool in_encoder) {
    const ArchitectureKeys& keys = layer.decoder.keys;
    const int n_buckets = keys.count("attention.relative_buckets_count", 4, 256);
    const int reach = keys.count("attention.relative_max_distance", n_buckets / 2 + 1, 1 << 16, 128);
    const Shape shape{layer.sizes.n_head, n_buckets};
    const Weight* const first = Layer(layer.decoder, 0).weight(role, shape);
    const Weight* const own = layer.weight(role, shape, Need::optional);

    op::Attention::DistanceBias bias{own ? own : first};
    const int n_each_way = in_encoder ? n_buckets / 2 : n_buckets;
    for (int distance = -reach; distance <= reach; ++distance) {
        const int bucket = distance <= 0 ? bucket_of(-distance, n_each_way, reach)
                           : in_encoder  ? n_each_way + bucket_of(distance, n_each_way, reach)
                                         : 0;
        bias.buckets.push_back(static_cast<uint8_t>(bucket));
    }
    return bias;
}

// Writes the keys and values of `in` to a cache.
inline void store(const Layer& layer, const AttentionRoles& roles, Value in, int cache) {
    const KvShape kv = layer.graph.memory.caches[cache];
    if (kv != Attention{.in_encoder = kv.encoded}.shape(layer)) {
        fail(Status::bad_format, "the heads of layer ", layer.index, " differ from those of the first");
    }
    const std::vector<Value> outs = layer.graph.add_products({
        .in = in,
        .products = {{layer.linear(roles.key, {in.width, kv.n_heads * kv.key_size})},
                     {layer.linear(roles.value, {in.width, kv.n_heads * kv.value_size})}},
    });
    layer.graph.ops.push_back(op::RopeStore{.keys = outs[0], .new_values = outs[1], .cache = cache});
}

struct T5Attention {
    const AttentionRoles& roles;
    int cache;
    bool crosses = false; // The encoder has filled the cache.

    Value apply(const Layer& layer, Value in, Onto onto) const {
        const KvShape kv = layer.graph.memory.caches[cache];
        if (!crosses) store(layer, roles, in, cache);
        op::Attention attention{layer.project(roles.query, in, layer.sizes.n_head * kv.key_size), 1, cache};
        if (!crosses) attention.bias = distance_bias(layer, roles.bias, kv.encoded);
        const Value attended = layer.graph.add(attention, layer.sizes.n_head * kv.value_size);
        return layer.project(roles.output, attended, in.width, onto);
    }
};

} // namespace llama::family_t5
