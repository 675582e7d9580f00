// Mamba, Falcon Mamba and Mamba 2: scans alone, with no attention and no MLP.
#include "model/blocks/mamba.h"
#include "base/concat.h"
#include "model/blocks.h"

namespace llama::family_mamba {

constexpr float falcon_epsilon = 1e-6f; // files do not state it

void build(Decoder& decoder) {
    const bool is_falcon = decoder.keys.flag("ssm.dt_b_c_rms", false);
    const Mamba mamba = is_falcon ? Mamba{Mamba::InnerNorms::plain, falcon_epsilon} : Mamba{};
    decoder.embed();
    for (const Layer& layer : decoder.layers()) {
        decoder.keys.architecture() == "mamba2" ? layer.add(Mamba2{}) : layer.add(mamba);
    }
    decoder.predict();
}

void convert_shared(Checkpoint& checkpoint) {
    checkpoint.assume({{"layer_norm_epsilon", 1e-5}});
    write_without_attention(checkpoint);
    checkpoint.write("feed_forward_length", 0);
    checkpoint.write("attention.layer_norm_rms_epsilon", checkpoint.real("layer_norm_epsilon"));
    checkpoint.alias("mamba_d_conv", "conv_kernel");
    checkpoint.alias("mamba_d_state", "state_size");
    checkpoint.alias("mamba_expand", "expand");
    checkpoint.alias("mamba_conv_bias", "use_conv_bias");
    checkpoint.alias("mamba_proj_bias", "use_bias");

    checkpoint.source(role::token_embedding, "backbone.embeddings | backbone.embedding");
    checkpoint.source(role::attention_norm, "backbone.layers.#.norm");
    checkpoint.source(role::output_norm, "backbone.norm_f");
    for (int i = 0; i < checkpoint.count("num_hidden_layers"); ++i) {
        checkpoint.rename(concat("backbone.layers.", i, ".mixer."), concat("model.layers.", i, ".mamba."));
    }
}

void convert(Checkpoint& checkpoint) {
    checkpoint.assume({{"vocab_size", 50280}, {"hidden_size", 768}, {"num_hidden_layers", 32}, {"state_size", 16}});
    checkpoint.assume_flag("tie_word_embeddings", true);
    if (checkpoint.has("mixer_rms_eps") && checkpoint.real("mixer_rms_eps") != falcon_epsilon) {
        checkpoint.refuse("an unusual mixer_rms_eps");
    }
    convert_shared(checkpoint);
    checkpoint.alias("mamba_d_inner", "intermediate_size");
    checkpoint.alias("mamba_dt_rank", "time_step_rank");
    write_mamba(checkpoint);
    checkpoint.write("ssm.dt_b_c_rms", checkpoint.text("model_type") == "falcon_mamba");
}

void convert_2(Checkpoint& checkpoint) {
    checkpoint.assume({{"vocab_size", 32768}, {"hidden_size", 4096}, {"num_hidden_layers", 64}, {"state_size", 128}});
    checkpoint.assume({{"num_heads", 128}, {"n_groups", 8}});
    convert_shared(checkpoint);
    checkpoint.alias("mamba_n_heads", "num_heads");
    checkpoint.alias("mamba_n_groups", "n_groups");
    write_mamba2(checkpoint);
}

Family family() {
    return {{"mamba", {"mamba", "falcon_mamba"}, build, convert}, {"mamba2", {"mamba2"}, build, convert_2}};
}

} // namespace llama::family_mamba
