// RWKV 6, "Finch".
#include "base/concat.h"
#include "model/blocks.h"
#include "model/blocks/rwkv.h"

namespace llama::family_rwkv6 {

// clang-format off
constexpr Role
first_blend{"blk.#.time_mix_lerp_x",   "model.layers.#.attention.time_maa_x"},
blend_down {"blk.#.time_mix_w1",       "model.layers.#.blend.01; transpose"},
blend_up   {"blk.#.time_mix_w2",       "model.layers.#.blend.02; each; transpose"},
decay_down {"blk.#.time_mix_decay_w1", "model.layers.#.attention.time_decay_w1; transpose"},
decay_up   {"blk.#.time_mix_decay_w2", "model.layers.#.attention.time_decay_w2; transpose"},
decay_bias {"blk.#.time_mix_decay",    "model.layers.#.attention.time_decay"},
bonus      {"blk.#.time_mix_first",    "model.layers.#.attention.time_faaaa"},
gate       {"blk.#.time_mix_gate",     "model.layers.#.attention.gate", QuantRole::other};
// Older files do not stack these.
constexpr Role separate_blends[] = {{"blk.#.time_mix_lerp_w", ""}, {"blk.#.time_mix_lerp_k", ""},
    {"blk.#.time_mix_lerp_v", ""}, {"blk.#.time_mix_lerp_r", ""}, {"blk.#.time_mix_lerp_g", ""}};
// clang-format on

// The inputs of the decays, keys, values, queries and gates. Their shares depend on the token.
std::vector<Value> blends(const Layer& layer, Value in) {
    const int width = in.width,
              rank = layer.decoder.keys.count("time_mix_extra_dim", 1, Hyperparameters::max_head_size);
    const TokenShift shift(layer.graph, in);
    const Value low =
        layer.project(blend_down, shift.blend(layer.weight(first_blend, {width})), 5 * rank, {}, Activation::tanh);
    const Weight* const stacked =
        layer.has(separate_blends[0]) ? nullptr : layer.weight(role::rwkv_blends, {width, 1, 1, 5});
    const Value shares = layer.graph.add_product({low, {{{layer.weight(blend_up, {rank, width, 5}), stacked}}}});

    std::vector<Value> all;
    for (int i = 0; i < 5; ++i) {
        Value own = shares.columns(i * width, width);
        if (!stacked)
            own = layer.graph.add_elementwise({.in = own, .residual = layer.weight(separate_blends[i], {width})});
        all.push_back(shift.blend(own));
    }
    return all;
}

struct TimeMix {
    static constexpr const Role* norm = &role::attention_norm;

    Value apply(const Layer& layer, Value in, Onto onto) const {
        const int width = in.width, n_heads = rwkv_head_count(layer.decoder);
        const int rank = layer.decoder.keys.count("time_decay_extra_dim", 1, Hyperparameters::max_head_size);
        const std::vector<Value> x = blends(layer, in);
        const Value low = layer.project(decay_down, x[0], rank, {}, Activation::tanh);
        const op::Wkv6 scan{
            .heads = {layer.project(role::rwkv_query, x[3], width), layer.project(role::rwkv_key, x[1], width),
                      layer.project(role::rwkv_value, x[2], width), n_heads},
            .decays = layer.graph.add_product(
                {low, {{{layer.weight(decay_up, {rank, width}), layer.weight(decay_bias, {width})}}}}),
            .bonus = layer.weight(bonus, {width / n_heads, n_heads}),
        };
        const Value gated = layer.graph.add_elementwise(
            {layer.project(gate, x[4], width), Activation::silu, norm_rwkv_heads(layer, add_scan(layer.graph, scan))});
        return layer.project(role::rwkv_output, gated, width, onto);
    }
};

void build(Decoder& decoder) {
    // Some files halve the stream every few layers to spare F16, and have weights that allow for it.
    const int period = decoder.keys.count("rescale_every_n_layers", 0, Hyperparameters::max_length, 0);
    embed_for_rwkv(decoder);
    for (const Layer& layer : decoder.layers()) {
        layer.add(TimeMix{});
        layer.add(ChannelMix{.gated = true});
        if (period > 0 && (layer.index + 1) % period == 0) {
            decoder.stream = decoder.graph.add_elementwise({.in = decoder.stream, .scale = 0.5f});
        }
    }
    decoder.predict();
}

void convert(Checkpoint& checkpoint) {
    // This also makes time_maa_w1 and time_maa_w2 blend.01 and blend.02.
    write_rwkv(checkpoint, "rwkv.blocks.#.attention.time_maa_", "wkvrg");
    checkpoint.rename("rwkv.blocks.", "model.layers.");
    checkpoint.rename("rwkv.", "model.");
    const int width = checkpoint.count("hidden_size");
    checkpoint.write("feed_forward_length",
                     checkpoint.has("intermediate_size") ? checkpoint.count("intermediate_size") : width * 7 / 64 * 32);
    checkpoint.write("time_mix_extra_dim", width == 4096 ? 64 : 32);
    checkpoint.write("time_decay_extra_dim", width == 4096 ? 128 : 64);
}

Family family() { return {{"rwkv6", {"rwkv6"}, build, convert}}; }

} // namespace llama::family_rwkv6
