// The blocks that architectures compose. Each norms the residual stream, works on it, and adds its result back.
#pragma once

#include <optional>

#include "model/decoder.h"

namespace llama {

struct Attention {
    // Checkpoints pair the halves of a head, so for `adjacent` the converter reorders the rows of Q and K.
    RopePairs pairs = RopePairs::halves;
    bool rope = true;
    std::optional<float> scale = {}; // of the scores, if not the usual one

    static float usual_scale(const Hyperparameters& sizes);
    void build(const Layer& layer) const;
};

struct GatedMlp {
    Activation activation = Activation::silu;

    void build(const Layer& layer) const;
};

// A gated MLP for each expert, of which a router picks a few for each token.
struct Experts {
    Activation activation = Activation::silu;
    bool normalize = true; // the chosen experts' shares sum to one

    void build(const Layer& layer) const;
};

} // namespace llama
