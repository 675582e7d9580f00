// gpt-oss: attention with sinks, a window in every other layer, and experts with biases and a clamped gate.
#include "base/concat.h"
#include "model/blocks.h"

namespace llama::family_gpt_oss {

void build(Decoder& decoder) {
    const std::vector<int> windows = sliding_windows(decoder, 2, 128);
    Rope rope = decoder.sizes.rope;
    // Published files do not say so, but the models were trained without rounding.
    if (rope.yarn) rope.yarn->whole_pairs = decoder.keys.flag("rope.scaling.yarn_truncate", false);

    decoder.embed();
    for (const Layer& layer : decoder.layers()) {
        layer.add(Attention{.rope = rope, .window = windows[layer.index], .sinks = true});
        layer.add(Experts{Activation::clamped_swiglu}, {&role::post_attention_norm});
    }
    decoder.predict();
}

// The gate's rows alternate with those that it gates. Experts in floats are transposed, but not those in MXFP4.
void source_experts(Checkpoint& checkpoint) {
    const auto source = [&](const Role& role, const char* name, const std::string& steps) {
        const std::string stem = concat("model.layers.#.mlp.experts.", name);
        checkpoint.source(role, concat(stem, "; each; transpose", steps, " | ", stem, "_blocks; each", steps));
    };
    // The slices run to the end, so that surplus rows are noticed.
    constexpr int end = 2 * Hyperparameters::max_width + 1;
    source(role::expert_gate, "gate_up_proj", concat("; slice 0 0 ", end, " 2"));
    source(role::expert_up, "gate_up_proj", concat("; slice 0 1 ", end, " 2"));
    source(role::expert_down, "down_proj", "");
    checkpoint.source(role::router, "model.layers.#.mlp.router");
    checkpoint.expect_biases({role::router, role::expert_gate, role::expert_up, role::expert_down}, true);
}

void convert(Checkpoint& checkpoint) {
    checkpoint.alias("num_local_experts", "num_experts");
    checkpoint.assume({{"vocab_size", 201088},
                       {"max_position_embeddings", 131072},
                       {"hidden_size", 2880},
                       {"intermediate_size", 2880},
                       {"num_hidden_layers", 36},
                       {"num_attention_heads", 64},
                       {"num_key_value_heads", 8},
                       {"head_dim", 64},
                       {"rms_norm_eps", 1e-5},
                       {"rope_theta", 150000},
                       {"sliding_window", 128},
                       {"num_local_experts", 128},
                       {"num_experts_per_tok", 4}});
    checkpoint.assume_flag("attention_bias", true);
    if (!checkpoint.has("rope.rope_type") && !checkpoint.has("rope.type")) {
        checkpoint.assume("rope.rope_type", "yarn");
        checkpoint.assume({{"rope.factor", 32}, {"rope.original_max_position_embeddings", 4096}});
        checkpoint.assume_flag("rope.truncate", false);
    }
    if (checkpoint.real("swiglu_limit", 7) != 7) checkpoint.refuse("a swiglu_limit other than 7");
    if (checkpoint.real("swiglu_alpha", 1.702f) != 1.702f) checkpoint.refuse("a swiglu_alpha other than 1.702");

    checkpoint.write_llama();
    checkpoint.write("rope.scaling.yarn_truncate", checkpoint.flag("rope.truncate", true));
    checkpoint.write_windows(checkpoint.sliding_layers([](int layer) { return layer % 2 == 0; }));
    checkpoint.alias("moe_intermediate_size", "intermediate_size");
    checkpoint.write_experts();
    source_experts(checkpoint);
}

Family family() { return {{"gpt-oss", {"gpt_oss"}, build, convert}}; }

} // namespace llama::family_gpt_oss
