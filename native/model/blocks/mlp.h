#pragma once

#include "model/decoder.h"

namespace llama {

// down(activation(up(x)))
struct Mlp {
    static constexpr const Role* norm = &role::mlp_norm;

    Activation activation;
    const Role *up = &role::mlp_up, *down = &role::mlp_down;

    Value apply(const Layer& layer, Value in, Onto onto) const;
};

// down(up(x) * activation(gate(x)))
struct GatedMlp {
    static constexpr const Role* norm = &role::mlp_norm;

    Activation activation = Activation::silu;
    int width = 0; // 0: the layer's
    // With no gate of its own, the first half of `up` is the gate.
    const Role *gate = &role::mlp_gate, *up = &role::mlp_up, *down = &role::mlp_down;

    // The expert that every token uses, beside those that it chooses.
    static GatedMlp shared(int width) {
        return {.width = width, .gate = &role::shared_gate, .up = &role::shared_up, .down = &role::shared_down};
    }

    Value apply(const Layer& layer, Value in, Onto onto) const;
};

// A gated MLP for each expert, of which a router picks a few for each token.
struct Experts {
    static constexpr const Role* norm = &role::mlp_norm;

    struct Choice {
        Value experts, shares;
    };

    Activation activation = Activation::silu;
    bool normalize = true;     // the chosen experts' shares sum to one
    int shared_width = 0;      // of a shared expert, if there is one
    bool shared_gated = false; // by the sigmoid of one more logit
    Routing routing = {};
    bool biased = false;                 // the choice, if the file has a bias for it
    const Role* expert_scales = nullptr; // of the shares
    bool fused = false;                  // the converter writes gate and up as one bank. A file may have either form

    Value apply(const Layer& layer, Value in, Onto onto) const;

    // Its stages, for a family that does one of them in its own way.
    Choice route(const Layer& layer, Value in, float logit_scale = 1) const;
    Value mix(const Layer& layer, Value in, Choice choice, Onto onto) const;
};

// By expert_gating_func, the groups' keys and expert_weights_scale.
Routing stated_routing(const Decoder& decoder, bool sigmoid_by_default = false);

} // namespace llama
