// Qwen4-Exp: Qwen 3.5 with experts, on several residual streams, with n-gram embeddings and sparse attention.
#include "model/blocks.h"
#include "model/blocks/qwen4.h"

namespace llama::family_qwen4exp {

using role::As;

// clang-format off
constexpr MixerRoles
attention_mixer{{"blk.#.hc_attn_norm",   "model.layers.#.attn_hyper_connection.hc_norm; add 1"},
                {"blk.#.hc_attn_down",   "model.layers.#.attn_hyper_connection.input_mix_weight_down", As::other},
                {"blk.#.hc_attn_up",     "model.layers.#.attn_hyper_connection.input_mix_weight_up",   As::other},
                {"blk.#.hc_attn_inject", "model.layers.#.attn_hyper_connection.block_inject_weight"}},
experts_mixer  {{"blk.#.hc_ffn_norm",    "model.layers.#.mlp_hyper_connection.hc_norm; add 1"},
                {"blk.#.hc_ffn_down",    "model.layers.#.mlp_hyper_connection.input_mix_weight_down",  As::other},
                {"blk.#.hc_ffn_up",      "model.layers.#.mlp_hyper_connection.input_mix_weight_up",    As::other},
                {"blk.#.hc_ffn_inject",  "model.layers.#.mlp_hyper_connection.block_inject_weight"}},
head_mixer     {{"output_hc_norm",       "model.hyper_connection_mixer.hc_norm; add 1"},
                {"output_hc_down",       "model.hyper_connection_mixer.input_mix_weight_down",         As::other},
                {"output_hc_up",         "model.hyper_connection_mixer.input_mix_weight_up",           As::other},
                {}};
// clang-format on

void embed_streams(Decoder& decoder) {
    decoder.embed();
    if (decoder.range.begin == 0) {
        decoder.stream = for_each_stream(decoder, decoder.stream);
    } else { // Hidden states hold all the streams.
        decoder.graph.ops.clear();
        decoder.graph.input_width *= stream_count(decoder);
        decoder.stream = decoder.graph.add(op::Input{.out = {}}, decoder.graph.input_width);
    }
}

void build(Decoder& decoder) {
    const std::vector<bool> recurrent = delta_net_layers(decoder);
    GatedAttention attention(decoder);

    embed_streams(decoder);
    for (const Layer& layer : decoder.layers()) {
        add_ngrams(layer);
        const HyperConnection first(layer, attention_mixer);
        if (recurrent[layer.index]) {
            first.add_to_streams(GatedDeltaNet{.gate = Activation::sigmoid}.apply(layer, first.mixed, {}));
        } else {
            attention.sparsity = choose_blocks(layer, first.mixed, *attention.plain.rope);
            first.add_to_streams(attention.apply(layer, first.mixed, {}));
        }
        const HyperConnection second(layer, experts_mixer);
        second.add_to_streams(experts_with_shared(layer).apply(layer, second.mixed, {}));
    }
    if (decoder.range.end == decoder.sizes.n_layer)
        decoder.stream = HyperConnection(decoder.outside(), head_mixer).mixed;
    decoder.predict({.norm = nullptr});
}

void convert(Checkpoint& checkpoint) {
    checkpoint.assume({{"vocab_size", 248320}, {"num_key_value_heads", 2}, {"hc_count", 4}, {"hc_lowrank", 320}});
    checkpoint.assume({{"num_experts", 512}, {"num_experts_per_tok", 10}});
    if (!checkpoint.has("output_gate_type") || checkpoint.text("output_gate_type") != "sigmoid") {
        checkpoint.refuse("an output_gate_type other than sigmoid");
    }
    write_indexer(checkpoint, write_delta_net_hybrid(checkpoint, false));
    write_experts_with_shared(checkpoint);
    write_ngrams(checkpoint);
    checkpoint.write("hyper_connection.count", checkpoint.count("hc_count"));
    checkpoint.write("hyper_connection.low_rank", checkpoint.count("hc_lowrank"));
}

Family family() { return {{"qwen4exp", {"qwen4_exp", "qwen4_exp_text"}, build, convert}}; }

} // namespace llama::family_qwen4exp
