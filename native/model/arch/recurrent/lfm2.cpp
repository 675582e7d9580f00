// Liquid's LFM2: short gated convolutions, with attention in some layers.
#include <algorithm>

#include "base/arithmetic.h"
#include "model/blocks.h"
#include "model/blocks/recurrent.h"

namespace llama::family_lfm2 {

constexpr Role input{"blk.#.shortconv.in_proj", "model.layers.#.conv.in_proj", QuantRole::other};
constexpr Role convolution{"blk.#.shortconv.conv", "model.layers.#.conv.conv"};
constexpr Role output{"blk.#.shortconv.out_proj", "model.layers.#.conv.out_proj", QuantRole::other};
constexpr Role final_norm{"token_embd_norm", "model.embedding_norm"};

struct ShortConvolution {
    static constexpr const Role* norm = &role::attention_norm;

    Value apply(const Layer& layer, Value in, Onto onto) const {
        const int width = in.width, n_taps = layer.decoder.keys.count("shortconv.l_cache", 1, StateSizes::max_taps);
        const Value all = layer.project(input, in, 3 * width);
        const auto gated = [&](Value value, int gate) {
            return layer.graph.add_elementwise({.in = value, .factor = all.columns(gate * width, width)});
        };
        const Value mixed = add_convolution(layer.graph, {.in = gated(all.columns(2 * width, width), 0),
                                                          .taps = layer.weight(convolution, {n_taps, width}),
                                                          .bias = layer.bias(convolution, {width}, Need::optional)});
        return layer.project(output, gated(mixed, 1), width, onto);
    }
};

void build(Decoder& decoder) {
    decoder.embed();
    for (const Layer& layer : decoder.layers()) {
        layer.sizes.n_head_kv > 0 ? layer.add(Attention{.qk_norm = true}) : layer.add(ShortConvolution{});
        layer.add(GatedMlp{});
    }
    decoder.predict({.norm = &final_norm});
}

int mlp_width(Checkpoint& checkpoint) {
    checkpoint.alias("block_ff_dim", "intermediate_size");
    checkpoint.assume({{"block_ff_dim", 12288}, {"block_ffn_dim_multiplier", 1}, {"block_multiple_of", 256}});
    const int most = Hyperparameters::max_width, stated = checkpoint.count("block_ff_dim", 1, most);
    if (!checkpoint.flag("block_auto_adjust_ff_dim", true)) return stated;
    if (!checkpoint.has("block_ffn_dim_multiplier")) return 2 * stated / 3;
    const float width = checkpoint.real("block_ffn_dim_multiplier") * static_cast<float>(2 * stated / 3);
    return round_up(static_cast<int>(std::min<float>(width, most)), checkpoint.count("block_multiple_of", 1, most));
}

std::vector<bool> attending(const Checkpoint& checkpoint) {
    if (checkpoint.has("layer_types")) return attending_layers(checkpoint, {"full_attention"}, {"conv"});
    std::vector<bool> attends(checkpoint.count("num_hidden_layers"), true);
    for (int i = 0; checkpoint.has("full_attn_idxs") && i < std::ssize(attends); ++i) {
        attends[i] = std::ranges::count(checkpoint.counts("full_attn_idxs"), i) > 0;
    }
    return attends;
}

void convert(Checkpoint& checkpoint) {
    checkpoint.assume({{"vocab_size", 65536}, {"max_position_embeddings", 128000}, {"num_key_value_heads", 8}});
    checkpoint.assume({{"norm_eps", 1e-5}, {"rope_theta", 1e6}, {"conv_L_cache", 3}});
    checkpoint.assume_flag("tie_word_embeddings", checkpoint.flag("tie_embedding", true));
    checkpoint.write_sizes();
    checkpoint.write_heads();
    checkpoint.write_rope();
    write_attending_layers(checkpoint, attending(checkpoint));
    checkpoint.write("feed_forward_length", mlp_width(checkpoint));
    checkpoint.write("attention.layer_norm_rms_epsilon", checkpoint.real("norm_eps"));
    checkpoint.write("shortconv.l_cache", checkpoint.count("conv_L_cache"));

    checkpoint.expect_biases({input, convolution, output}, checkpoint.flag("conv_bias"));
    checkpoint.source(role::attention_norm, "model.layers.#.operator_norm");
    checkpoint.source(role::query_norm, "model.layers.#.self_attn.q_layernorm");
    checkpoint.source(role::key_norm, "model.layers.#.self_attn.k_layernorm");
    checkpoint.source(role::attention_output, "model.layers.#.self_attn.out_proj");
    checkpoint.source(role::mlp_norm, "model.layers.#.ffn_norm");
    checkpoint.source(role::mlp_gate, "model.layers.#.feed_forward.w1");
    checkpoint.source(role::mlp_up, "model.layers.#.feed_forward.w3");
    checkpoint.source(role::mlp_down, "model.layers.#.feed_forward.w2");
}

Family family() { return {{"lfm2", {"lfm2"}, build, convert}}; }

} // namespace llama::family_lfm2
