// Muse Glimmer: norms on both sides of each block, and gated attention. Only its windowed layers have RoPE.
#include "model/blocks.h"

namespace llama::family_muse_glimmer {

constexpr Role attention_gate{"blk.#.attn_gate", "model.layers.#.self_attn.gate_proj", QuantRole::other};
constexpr float post_norm_epsilon = 1e-8f; // Files do not state it.

struct GatedAttention {
    Attention plain;

    Value apply(const Layer& layer, Value in, Onto onto) const {
        const Value attended = plain.attend(layer, plain.norm_heads(layer, plain.project(layer, in)));
        const Value gate = layer.project(attention_gate, in, attended.width);
        const Value gated = layer.graph.add_elementwise({gate, Activation::sigmoid, attended});
        return layer.project(role::attention_output, gated, in.width, onto);
    }
};

void add(const Layer& layer, const auto& block, Norms norms) {
    Value& stream = layer.decoder.stream;
    const Value result = block.apply(layer, layer.norm(norms.before, stream), {});
    stream = layer.norm(norms.after, result, {.epsilon = post_norm_epsilon, .residual = stream});
}

void build(Decoder& decoder) {
    const ArchitectureKeys& keys = decoder.keys;
    const std::vector<int> windows = sliding_windows(decoder, 4, 2048);
    decoder.embed();
    if (decoder.range.begin == 0) decoder.stream = decoder.outside().norm(nullptr, decoder.stream);
    for (const Layer& layer : decoder.layers()) {
        const int window = windows[layer.index];
        const Rope rope = window > 0 ? decoder.sizes.rope : Rope{};
        add(layer, GatedAttention{{.pairs = RopePairs::adjacent, .rope = rope, .qk_norm = true, .window = window}},
            around_attention);
        add(layer, GatedMlp{}, around_mlp);
    }
    decoder.predict({.scale = keys.positive("logit_scale"), .cap = keys.positive("final_logit_softcapping", 0)});
}

void convert(Checkpoint& checkpoint) {
    checkpoint.assume({{"vocab_size", 202048},
                       {"max_position_embeddings", 131072},
                       {"hidden_size", 6656},
                       {"intermediate_size", 19968},
                       {"num_hidden_layers", 52},
                       {"num_key_value_heads", 2},
                       {"head_dim", 128},
                       {"rms_norm_eps", 1e-5},
                       {"sliding_window", 2048}});
    checkpoint.require_activation(Activation::silu, "hidden_activation");
    if (checkpoint.real("post_norm_eps", post_norm_epsilon) != post_norm_epsilon) {
        checkpoint.refuse("a post_norm_eps other than 1e-8");
    }
    checkpoint.write_llama();
    checkpoint.write("logit_scale", checkpoint.real("output_multiplier", 0.19611613f));
    checkpoint.write("final_logit_softcapping", checkpoint.real("final_logit_softcapping", 20));

    const int last = checkpoint.count("num_hidden_layers") - 1;
    const auto usually = [&](int layer) { return (last - layer) % 4 != 0; };
    const std::vector<bool> sliding = checkpoint.sliding_layers(usually);
    const auto bases = checkpoint.has("layer_rope_theta") ? checkpoint.reals("layer_rope_theta") : std::vector<float>();
    for (int i = 0; i <= last; ++i) {
        const bool has_rope = i < std::ssize(bases) ? bases[i] != 0 : usually(i);
        if (has_rope != sliding[i]) checkpoint.refuse("a layer_rope_theta that does not follow its windows");
    }
    checkpoint.write_windows(sliding);

    checkpoint.source(role::mlp_norm, "model.layers.#.pre_feedforward_layernorm");
    checkpoint.then({role::attention_norm, role::post_attention_norm, role::mlp_norm, role::post_mlp_norm}, "add 1");
    // The heads' norms have no gains, so the file's carry the scale of the queries.
    const int head_size = checkpoint.count("head_dim");
    checkpoint.constant(role::query_norm, std::vector(head_size, checkpoint.real("qk_scale_factor", 3.87f)));
    checkpoint.constant(role::key_norm, std::vector(head_size, 1.0f));
}

Family family() { return {{"muse-glimmer", {"muse_glimmer", "muse_glimmer_text"}, build, convert}}; }

} // namespace llama::family_muse_glimmer
