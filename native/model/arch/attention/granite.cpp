// IBM Granite 3, dense or with experts: Llama with four scale factors.
#include "model/blocks.h"

namespace llama::family_granite {

void build(Decoder& decoder) {
    const ArchitectureKeys& keys = decoder.keys;
    Attention attention{.pairs = RopePairs::adjacent};
    if (!keys.flag("rope.scaling.finetuned", true)) attention.rope = Rope{}; // Granite's switch for RoPE
    if (const float scale = keys.positive("attention.scale", 0); scale > 0) attention.scale = scale;
    const Experts experts{.shared_width =
                              keys.count("expert_shared_feed_forward_length", 0, Hyperparameters::max_width, 0)};
    decoder.residual_scale = keys.positive("residual_scale", 1);

    decoder.embed(keys.positive("embedding_scale", 1));
    for (const Layer& layer : decoder.layers()) {
        layer.add(attention);
        decoder.sizes.n_expert > 0 ? layer.add(experts) : layer.add(GatedMlp{});
    }
    decoder.predict({.scale = 1 / keys.positive("logit_scale")});
}

void convert(Checkpoint& checkpoint) {
    checkpoint.write_llama();
    if (checkpoint.architecture == "granitemoe") {
        checkpoint.assume({{"num_local_experts", 8}, {"num_experts_per_tok", 2}});
        checkpoint.write_experts();
    }
    for (const auto& [key, name] : {std::pair{"attention.scale", "attention_multiplier"},
                                    {"embedding_scale", "embedding_multiplier"},
                                    {"residual_scale", "residual_multiplier"},
                                    {"logit_scale", "logits_scaling"}}) {
        checkpoint.assume({{name, 1}});
        checkpoint.write(key, checkpoint.real(name));
    }
}

Family family() { return {{"granite", {"granite"}, build, convert}, {"granitemoe", {"granitemoe"}, build, convert}}; }

} // namespace llama::family_granite
