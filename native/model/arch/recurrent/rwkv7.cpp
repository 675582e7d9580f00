// RWKV 7, "Goose". Checkpoints are laid out as flash-linear-attention saves them.
#include "base/error.h"
#include "model/blocks.h"
#include "model/blocks/rwkv.h"

namespace llama::family_rwkv7 {

// up(activation(down(x))) + bias
struct LowRank {
    const char *rank_key, *rank_setting;
    Activation activation;
    Role down, up, bias;

    int rank(const Layer& layer) const { return layer.decoder.keys.count(rank_key, 1, Hyperparameters::max_head_size); }

    Value apply(const Layer& layer, Value in) const {
        const Value low = layer.project(down, in, rank(layer), {}, activation);
        const Linear linear{layer.weight(up, {low.width, in.width}),
                            bias.name.empty() ? nullptr : layer.weight(bias, {in.width})};
        return layer.graph.add_product({low, {{linear}}});
    }
};

// clang-format off
constexpr LowRank
decays{"attention.decay_lora_rank", "decay_low_rank_dim", Activation::tanh,
       {"blk.#.time_mix_w1", "model.layers.#.attn.w_lora.lora.0"},
       {"blk.#.time_mix_w2", "model.layers.#.attn.w_lora.lora.2"},
       {"blk.#.time_mix_w0", "model.layers.#.attn.w_lora.lora.2.bias"}},
strengths{"attention.iclr_lora_rank", "a_low_rank_dim", Activation::none,
       {"blk.#.time_mix_a1", "model.layers.#.attn.a_lora.lora.0"},
       {"blk.#.time_mix_a2", "model.layers.#.attn.a_lora.lora.2"},
       {"blk.#.time_mix_a0", "model.layers.#.attn.a_lora.lora.2.bias"}},
value_shares{"attention.value_residual_mix_lora_rank", "v_low_rank_dim", Activation::none,
       {"blk.#.time_mix_v1", "model.layers.#.attn.v_lora.lora.0"},
       {"blk.#.time_mix_v2", "model.layers.#.attn.v_lora.lora.2"},
       {"blk.#.time_mix_v0", "model.layers.#.attn.v_lora.lora.2.bias"}},
gates{"attention.gate_lora_rank", "gate_low_rank_dim", Activation::sigmoid,
       {"blk.#.time_mix_g1", "model.layers.#.attn.g_lora.lora.0"},
       {"blk.#.time_mix_g2", "model.layers.#.attn.g_lora.lora.2"},
       {}};
constexpr Role
key_scales{"blk.#.time_mix_k_k", "model.layers.#.attn.k_k"},
key_shares{"blk.#.time_mix_k_a", "model.layers.#.attn.k_a"},
bonus     {"blk.#.time_mix_r_k", "model.layers.#.attn.r_k; reshape -1"};
// clang-format on

struct TimeMix {
    static constexpr const Role* norm = &role::attention_norm;

    Value& first_values; // those of layer 0, towards which the other layers move theirs

    Value values(const Layer& layer, Value in) const {
        const Value own = layer.project(role::rwkv_value, in, in.width);
        if (layer.index == 0) {
            // Files fill this layer's place for the shares with unused copies of the strengths' tensors.
            const int width = in.width, rank = strengths.rank(layer);
            layer.weight({value_shares.down.name, strengths.down.recipes}, {width, rank}, Need::optional);
            layer.weight({value_shares.up.name, strengths.up.recipes}, {rank, width}, Need::optional);
            layer.weight({value_shares.bias.name, strengths.bias.recipes}, {width}, Need::optional);
            return first_values = own;
        }
        const Value gap = layer.graph.add_elementwise({.in = own, .scale = -1, .residual = first_values});
        return layer.graph.add_elementwise({value_shares.apply(layer, in), Activation::sigmoid, gap, 1, own});
    }

    Value apply(const Layer& layer, Value in, Onto onto) const {
        Graph& graph = layer.graph;
        const int width = in.width;
        const std::vector<Value> x = TokenShift(graph, in).blends(layer.weight(role::rwkv_blends, {width, 1, 1, 6}), 6);
        const op::Wkv7 scan{
            .heads = {layer.project(role::rwkv_query, x[0], width), layer.project(role::rwkv_key, x[2], width),
                      values(layer, x[3]), rwkv_head_count(layer.decoder)},
            .decays = decays.apply(layer, x[1]),
            .strengths = strengths.apply(layer, x[4]),
            .key_scales = layer.weight(key_scales, {width}),
            .key_shares = layer.weight(key_shares, {width}),
            .bonus = layer.weight(bonus, {width}),
            .bonus_out = graph.new_value(width),
        };
        const Value normed = norm_rwkv_heads(layer, add_scan(graph, scan), scan.bonus_out);
        const Value gated = graph.add_elementwise({.in = normed, .factor = gates.apply(layer, x[5])});
        return layer.project(role::rwkv_output, gated, width, onto);
    }
};

void build(Decoder& decoder) {
    if (decoder.range.begin > 0) fail(Status::unsupported, "every layer of RWKV 7 needs the values of the first");
    Value first_values;
    embed_for_rwkv(decoder);
    for (const Layer& layer : decoder.layers()) {
        layer.add(TimeMix{first_values});
        layer.add(ChannelMix{});
    }
    decoder.predict();
}

void convert(Checkpoint& checkpoint) {
    checkpoint.alias("head_size", "head_dim");
    checkpoint.alias("layer_norm_epsilon", "norm_eps");
    write_rwkv(checkpoint, "model.layers.#.attn.x_", "rwkvag");
    checkpoint.source(role::rwkv_blends, "model.layers.#.blend.* | model.layers.#.attn.x_x");
    checkpoint.ignore("model.layers.0.attn.v_lora.*");
    checkpoint.assume({{"hidden_ratio", 4}});
    checkpoint.write("feed_forward_length",
                     checkpoint.has("intermediate_size")
                         ? checkpoint.count("intermediate_size")
                         : checkpoint.count("hidden_size") * checkpoint.count("hidden_ratio", 1, 64));
    for (const LowRank& pair : {decays, strengths, value_shares, gates}) {
        checkpoint.write(pair.rank_key, checkpoint.count(pair.rank_setting));
    }
}

Family family() { return {{"rwkv7", {"rwkv7"}, build, convert}}; }

} // namespace llama::family_rwkv7
