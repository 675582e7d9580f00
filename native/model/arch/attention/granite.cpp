// IBM Granite 3, dense or with experts: Llama with four scale factors.
#include "model/blocks/granite.h"
#include "model/blocks.h"

namespace llama::family_granite {

void build(Decoder& decoder) {
    const ArchitectureKeys& keys = decoder.keys;
    const Attention attention = granite_attention(keys);
    const Experts experts{.shared_width =
                              keys.count("expert_shared_feed_forward_length", 0, Hyperparameters::max_width, 0)};

    embed_for_granite(decoder);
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
    write_granite_scales(checkpoint);
}

Family family() { return {{"granite", {"granite"}, build, convert}, {"granitemoe", {"granitemoe"}, build, convert}}; }

} // namespace llama::family_granite
