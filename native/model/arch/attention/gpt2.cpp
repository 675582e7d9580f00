// GPT-2: learned positions, LayerNorm and a plain MLP.
#include "model/blocks.h"

namespace llama::family_gpt2 {

void build(Decoder& decoder) {
    decoder.centred_norms = true;
    decoder.embed();
    decoder.add_positions();
    for (const Layer& layer : decoder.layers()) {
        layer.add(Attention{.rope = Rope{}, .fused = true});
        layer.add(Mlp{Activation::gelu_tanh});
    }
    decoder.predict();
}

void convert(Checkpoint& checkpoint) {
    checkpoint.alias("hidden_size", "n_embd");
    checkpoint.alias("num_hidden_layers", "n_layer");
    checkpoint.alias("num_attention_heads", "n_head");
    checkpoint.alias("max_position_embeddings", "n_positions");
    checkpoint.assume({{"vocab_size", 50257},
                       {"max_position_embeddings", 1024},
                       {"hidden_size", 768},
                       {"num_hidden_layers", 12},
                       {"num_attention_heads", 12},
                       {"layer_norm_epsilon", 1e-5}});
    checkpoint.assume_flag("tie_word_embeddings", true);
    checkpoint.require_activation(Activation::gelu_tanh, "activation_function");
    if (!checkpoint.flag("scale_attn_weights", true)) checkpoint.refuse("scale_attn_weights turned off");
    if (checkpoint.flag("scale_attn_by_inverse_layer_idx")) checkpoint.refuse("scale_attn_by_inverse_layer_idx");

    checkpoint.write_sizes();
    checkpoint.write_heads();
    checkpoint.write("feed_forward_length",
                     checkpoint.has("n_inner") ? checkpoint.count("n_inner") : 4 * checkpoint.count("hidden_size"));
    checkpoint.write("attention.layer_norm_epsilon", checkpoint.real("layer_norm_epsilon"));

    checkpoint.rename("transformer.", "");
    checkpoint.ignore("h.*.attn.bias"); // the causal mask
    checkpoint.ignore("h.*.attn.masked_bias");
    checkpoint.source(role::token_embedding, "wte");
    checkpoint.source(role::position_embedding, "wpe");
    for (const auto& [role, recipe] : {std::pair{role::attention_norm, "h.#.ln_1"},
                                       {role::query_key_value, "h.#.attn.c_attn; transpose"},
                                       {role::attention_output, "h.#.attn.c_proj; transpose"},
                                       {role::mlp_norm, "h.#.ln_2"},
                                       {role::mlp_up, "h.#.mlp.c_fc; transpose"},
                                       {role::mlp_down, "h.#.mlp.c_proj; transpose"},
                                       {role::output_norm, "ln_f"}}) {
        checkpoint.source(role, recipe);
        checkpoint.expect_biases({role}, true);
    }
}

Family family() { return {{"gpt2", {"gpt2"}, build, convert}}; }

} // namespace llama::family_gpt2
