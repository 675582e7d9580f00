// IBM Granite 4: Granite 3 with Mamba 2 in most layers, and an MLP that all tokens share beside any experts.
#include "model/blocks.h"
#include "model/blocks/granite.h"
#include "model/blocks/mamba.h"

namespace llama::family_granitehybrid {

void build(Decoder& decoder) {
    const ArchitectureKeys& keys = decoder.keys;
    const Attention attention = granite_attention(keys);
    const int shared_width = keys.count("expert_shared_feed_forward_length", 0, Hyperparameters::max_width, 0);

    embed_for_granite(decoder);
    for (const Layer& layer : decoder.layers()) {
        layer.sizes.n_head_kv > 0 ? layer.add(attention) : layer.add(Mamba2{});
        decoder.sizes.n_expert > 0 ? layer.add(Experts{.shared_width = shared_width}) : layer.add(GatedMlp{});
    }
    decoder.predict({.scale = 1 / keys.positive("logit_scale", 1)});
}

void convert(Checkpoint& checkpoint) {
    checkpoint.assume({{"num_local_experts", 8},
                       {"num_experts_per_tok", 2},
                       {"shared_intermediate_size", 1024},
                       {"mamba_n_heads", 128},
                       {"mamba_n_groups", 1},
                       {"mamba_d_state", 256}});
    checkpoint.write_llama();
    write_attending_layers(
        checkpoint, attending_layers(checkpoint, {"attention", "full_attention"}, {"mamba", "linear_attention"}));
    write_mamba2(checkpoint);
    checkpoint.write("rope.scaling.finetuned", checkpoint.says("position_embedding_type", "rope"));
    write_granite_scales(checkpoint);

    const bool has_experts = checkpoint.count("num_local_experts", 0) > 0;
    if (has_experts) checkpoint.write_experts();
    checkpoint.write(has_experts ? "expert_shared_feed_forward_length" : "feed_forward_length",
                     checkpoint.count("shared_intermediate_size"));
    const GatedMlp shared = has_experts ? GatedMlp::shared(0) : GatedMlp{};
    checkpoint.source(*shared.gate, "model.layers.#.shared_mlp.input_linear; half 0");
    checkpoint.source(*shared.up, "model.layers.#.shared_mlp.input_linear; half 1");
    checkpoint.source(*shared.down, "model.layers.#.shared_mlp.output_linear");
}

Family family() { return {{"granitehybrid", {"granitemoehybrid"}, build, convert}}; }

} // namespace llama::family_granitehybrid
