// Gemma 2 and 3: norms on both sides of each block, and windows in most layers. Gemma 2 caps its attention scores.
// Gemma 3 has a norm for each head instead, and another RoPE in its windowed layers.
#include <cmath>

#include "model/blocks.h"

namespace llama::family_gemma {

// Published files do not state it. Only the 27B models' is unusual, and they are known by their depth.
float score_scale(const Decoder& decoder, int depth_of_27b) {
    const Hyperparameters& sizes = decoder.sizes;
    const int size = sizes.n_layer == depth_of_27b ? sizes.n_embd / std::max(sizes.n_head, 1) : sizes.key_size;
    return decoder.keys.positive("attention.scale", 1 / std::sqrt(static_cast<float>(size)));
}

void build(Decoder& decoder) {
    const ArchitectureKeys& keys = decoder.keys;
    const bool is_2 = keys.architecture() == "gemma2";
    const auto cap = [&](const char* key, float in_2) { return is_2 && !keys.has(key) ? in_2 : keys.positive(key, 0); };
    const std::vector<int> windows = is_2 ? sliding_windows(decoder, 2, 4096) : sliding_windows(decoder, 6);

    decoder.embed(std::sqrt(static_cast<float>(decoder.sizes.n_embd)));
    for (const Layer& layer : decoder.layers()) {
        Attention attention{.scale = score_scale(decoder, is_2 ? 46 : 62),
                            .qk_norm = !is_2,
                            .window = windows[layer.index],
                            .cap = is_2 ? cap("attn_logit_softcapping", 50) : 0};
        if (!is_2 && attention.window > 0) attention.rope = local_rope(decoder, decoder.sizes.key_size);
        layer.add(attention, around_attention);
        layer.add(GatedMlp{Activation::gelu_tanh}, around_mlp);
    }
    decoder.predict({.cap = cap("final_logit_softcapping", 30)});
}

void convert(Checkpoint& checkpoint, const std::string& rope_group, int period) {
    checkpoint.assume({{"hidden_size", 2304},
                       {"intermediate_size", 9216},
                       {"num_hidden_layers", 26},
                       {"num_attention_heads", 8},
                       {"num_key_value_heads", 4},
                       {"head_dim", 256},
                       {"query_pre_attn_scalar", 256},
                       {"sliding_window", 4096}});
    checkpoint.assume_flag("tie_word_embeddings", true);
    checkpoint.require_activation(Activation::gelu_tanh, "hidden_activation");
    if (checkpoint.flag("use_bidirectional_attention")) checkpoint.refuse("use_bidirectional_attention");

    checkpoint.write_decoder(rope_group);
    checkpoint.write_windows(checkpoint.sliding_layers([&](int layer) { return (layer + 1) % period != 0; }));
    checkpoint.write("attention.scale", 1 / std::sqrt(checkpoint.real("query_pre_attn_scalar")));
    checkpoint.write("final_logit_softcapping", checkpoint.real("final_logit_softcapping", 0));

    checkpoint.source(role::mlp_norm, "model.layers.#.pre_feedforward_layernorm");
    checkpoint.then({role::attention_norm, role::post_attention_norm, role::query_norm, role::key_norm, role::mlp_norm,
                     role::post_mlp_norm, role::output_norm},
                    "add 1");
}

void convert_2(Checkpoint& checkpoint) {
    checkpoint.assume({{"vocab_size", 256000},
                       {"max_position_embeddings", 8192},
                       {"attn_logit_softcapping", 50},
                       {"final_logit_softcapping", 30}});
    convert(checkpoint, "rope", 2);
    checkpoint.write("attn_logit_softcapping", checkpoint.real("attn_logit_softcapping", 0));
}

void convert_3(Checkpoint& checkpoint) {
    checkpoint.assume({{"vocab_size", 262208},
                       {"max_position_embeddings", 131072},
                       {"rope_theta", 1e6},
                       {"sliding_window_pattern", 6}});
    if (checkpoint.has("attn_logit_softcapping")) checkpoint.refuse("attn_logit_softcapping");
    const bool by_type = checkpoint.has("rope.full_attention.rope_type");
    convert(checkpoint, by_type ? "rope.full_attention" : "rope", checkpoint.count("sliding_window_pattern"));
    checkpoint.write_local_rope();
}

Family family() {
    return {{"gemma2", {"gemma2"}, build, convert_2}, {"gemma3", {"gemma3", "gemma3_text"}, build, convert_3}};
}

} // namespace llama::family_gemma
