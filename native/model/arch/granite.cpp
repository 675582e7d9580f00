// IBM Granite 3, dense or with experts: Llama with four scale factors.
#include "model/architecture.h"
#include "model/blocks.h"

namespace llama {

void build_granite(Decoder& decoder) {
    const ArchitectureKeys& keys = decoder.keys;
    const Attention attention{
        .pairs = RopePairs::adjacent,
        .rope = keys.flag("rope.scaling.finetuned", true), // Granite files use this key as the switch for RoPE
        .scale = keys.positive("attention.scale", Attention::usual_scale(decoder.sizes)),
    };
    decoder.residual_scale = keys.positive("residual_scale", 1);

    decoder.embed(keys.positive("embedding_scale", 1));
    for (const Layer& layer : decoder.layers()) {
        layer.add(attention);
        layer.has_experts() ? layer.add(Experts{}) : layer.add(GatedMlp{});
    }
    decoder.predict(1 / keys.positive("logit_scale"));
}

} // namespace llama
