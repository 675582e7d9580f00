// The transformer that every encoder has, and how checkpoints state it.
#pragma once

#include "media/encoder.h"
#include "model/blocks.h"

namespace llama::media::tower {

// Its other roles are a language model's. The recipes are for a checkpoint whose tower has been renamed to "tower.".
// clang-format off
inline constexpr Role
patches         {"patch_embd",     "tower.embeddings.patch_embedding"},
first_norm      {"pre_ln",         "tower.pre_layrnorm"},
attention_norm  {"blk.#.ln1",      "tower.encoder.layers.#.layer_norm1"},
attention_output{"blk.#.attn_out", "tower.encoder.layers.#.self_attn.out_proj", QuantRole::attention_output},
mlp_norm        {"blk.#.ln2",      "tower.encoder.layers.#.layer_norm2"},
last_norm       {"post_ln",        "tower.post_layernorm"};
// clang-format on

// Every row sees all those of its group.
struct SelfAttention {
    static constexpr const Role* norm = &attention_norm;

    Attention inner{.rope = Rope{}, .in_encoder = true};

    Value apply(const Layer& layer, Value in, Onto onto) const;
};

// down(activation(up(x))). Old files have the two names the wrong way round.
struct FeedForward {
    static constexpr const Role* norm = &mlp_norm;

    // With the activation that the file states.
    explicit FeedForward(const Builder& builder);

    std::optional<Activation> activation; // none: CLIP's x * sigmoid(1.702 x)
    const Role *up = &role::mlp_up, *down = &role::mlp_down;
    int width;

    Value apply(const Layer& layer, Value in, Onto onto) const;
};

// All the layers of the usual kind, with LayerNorm before each block.
void add_layers(Decoder& decoder, const FeedForward& mlp);

// From the settings under "vision_config." or "audio_config.", by their usual names.
void write_sizes(Checkpoint& checkpoint, Modality modality);
// For a CLIP or SigLIP tower under this prefix: its activation, and where its tensors are.
void convert_clip(Checkpoint& checkpoint, const std::string& prefix);

} // namespace llama::media::tower
