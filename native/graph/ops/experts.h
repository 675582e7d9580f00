// Ops that choose and mix experts.
#pragma once

#include <vector>

#include "graph/value.h"

namespace llama::op {

// experts = the indices of the highest logits, best first, ties to the lower index. shares = their softmax, taken
// over the chosen alone if `normalize`, or else over all.
struct Route {
    Value logits;
    bool normalize;
    Value experts, shares;

    std::vector<Value> values() const { return {logits, experts, shares}; }
};

// out = residual + scale * the sum of each expert's result times its share, in the order chosen. The residual may be
// absent.
struct MixExperts {
    Value results, shares;
    float scale;
    Value residual;
    Value out;

    std::vector<Value> values() const { return {results, shares, residual, out}; }
};

} // namespace llama::op
