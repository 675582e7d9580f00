// What Granite 3 and 4 share: a switch for RoPE, and four scale factors.
#pragma once

#include "model/blocks/attention.h"
#include "model/checkpoint.h"

namespace llama {

inline Attention granite_attention(const ArchitectureKeys& keys) {
    Attention attention{.pairs = RopePairs::adjacent};
    if (!keys.flag("rope.scaling.finetuned", true)) attention.rope = Rope{}; // Despite its name, this is the switch.
    if (const float scale = keys.positive("attention.scale", 0); scale > 0) attention.scale = scale;
    return attention;
}

inline void embed_for_granite(Decoder& decoder) {
    decoder.residual_scale = decoder.keys.positive("residual_scale", 1);
    decoder.embed(decoder.keys.positive("embedding_scale", 1));
}

inline void write_granite_scales(Checkpoint& checkpoint) {
    for (const auto& [key, name] : {std::pair{"attention.scale", "attention_multiplier"},
                                    {"embedding_scale", "embedding_multiplier"},
                                    {"residual_scale", "residual_multiplier"},
                                    {"logit_scale", "logits_scaling"}}) {
        checkpoint.assume({{name, 1}});
        checkpoint.write(key, checkpoint.real(name));
    }
}

} // namespace llama
