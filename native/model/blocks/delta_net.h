// The two kinds of layer in Qwen's hybrids.
#pragma once

#include "model/blocks/attention.h"
#include "model/blocks/mlp.h"
#include "model/blocks/recurrent.h"

namespace llama {

struct GatedDeltaNet {
    static constexpr const Role* norm = &role::attention_norm;

    // Qwen3-Next's files keep the heads that share a key together, and have one matrix for strengths and steps.
    bool grouped = false;
    Activation gate = Activation::silu;

    Value apply(const Layer& layer, Value in, Onto onto) const;
};

// Attention whose every query head is followed by as many gates on its result.
struct GatedAttention {
    static constexpr const Role* norm = &role::attention_norm;

    explicit GatedAttention(const Decoder& decoder);

    Value apply(const Layer& layer, Value in, Onto onto) const;

    Attention plain;
    op::Attention::Sparsity sparsity = {};
};

// For each layer, whether it is a Gated DeltaNet.
std::vector<bool> delta_net_layers(const Decoder& decoder);
// Experts beside a gated one that all tokens share.
Experts experts_with_shared(const Layer& layer);

// All but the MLPs. Returns which layers attend.
std::vector<bool> write_delta_net_hybrid(Checkpoint& checkpoint, bool grouped);
void write_experts_with_shared(Checkpoint& checkpoint);

} // namespace llama
