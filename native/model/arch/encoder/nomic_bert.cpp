// Nomic Embed: BERT with RoPE and a gated MLP.
#include "base/error.h"
#include "model/arch/encoder/post_norm.h"

namespace llama::family_nomic_bert {

void build(Decoder& decoder) {
    decoder.embed();
    post_norm::add_segments_and_norm(decoder);
    for (const Layer& layer : decoder.layers()) {
        post_norm::add(layer, Attention{.fused = true, .in_encoder = true}, post_norm::attention_norm);
        post_norm::add(layer, GatedMlp{}, post_norm::mlp_norm);
    }
    post_norm::finish(decoder);
}

// The first checkpoints came with code of their own, which has other names and more options.
void read_original_settings(Checkpoint& checkpoint) {
    for (const auto& [name, original] : {std::pair{"hidden_size", "n_embd"},
                                         {"num_hidden_layers", "n_layer"},
                                         {"num_attention_heads", "n_head"},
                                         {"intermediate_size", "n_inner"},
                                         {"layer_norm_eps", "layer_norm_epsilon"},
                                         {"max_position_embeddings", "max_trained_positions"},
                                         {"rope_theta", "rotary_emb_base"}}) {
        checkpoint.alias(name, original);
    }
    for (const char* name : {"causal", "prenorm", "parallel_block", "use_rms_norm", "rotary_emb_interleaved"}) {
        if (checkpoint.flag(name)) checkpoint.refuse(name);
    }
    checkpoint.assume({{"moe_every_n_layers", 0}, {"rotary_emb_fraction", 1}});
    checkpoint.assume("activation_function", "swiglu");
    if (checkpoint.count("moe_every_n_layers", 0) > 0) checkpoint.refuse("experts (moe_every_n_layers)");
    if (checkpoint.real("rotary_emb_fraction") != 1) checkpoint.refuse("a rotary_emb_fraction");
    if (checkpoint.has("rotary_emb_scale_base")) checkpoint.refuse("a rotary_emb_scale_base");
    if (const std::string name = checkpoint.text("activation_function"); name != "swiglu") {
        checkpoint.refuse(concat("the activation ", quote(name)));
    }
}

void convert(Checkpoint& checkpoint) {
    read_original_settings(checkpoint);
    checkpoint.assume({{"vocab_size", 30528}, {"max_position_embeddings", 2048}, {"rope_theta", 1000}});
    checkpoint.require_activation(Activation::silu);
    post_norm::convert(checkpoint);
    // Dynamic scaling begins only where the context ends.
    if (checkpoint.has("rope.rope_type") && checkpoint.text("rope.rope_type") == "dynamic") {
        checkpoint.alias("rope.rope_theta", "rope_theta");
        checkpoint.write("rope.freq_base", checkpoint.real("rope.rope_theta"));
    } else {
        checkpoint.write_rope();
    }

    checkpoint.rename("nomic_bert.", "");
    checkpoint.source(post_norm::embedding_norm, "emb_ln");
    for (const auto& [role, name] : {std::pair{role::query_key_value, "attn.Wqkv"},
                                     {role::attention_output, "attn.out_proj"},
                                     {post_norm::attention_norm, "norm1"},
                                     {role::mlp_up, "mlp.fc11"},
                                     {role::mlp_gate, "mlp.fc12"},
                                     {role::mlp_down, "mlp.fc2"},
                                     {post_norm::mlp_norm, "norm2"}}) {
        checkpoint.source(role, concat("encoder.layers.#.", name));
    }
}

Family family() { return {{"nomic-bert", {"nomic_bert"}, build, convert}}; }

} // namespace llama::family_nomic_bert
