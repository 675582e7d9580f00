// Ops that choose and mix experts.
#pragma once

#include <vector>

#include "graph/value.h"

namespace llama {

// How a router's logits become scores, and which experts may be chosen.
struct Routing {
    bool sigmoid = false; // of each logit, and not the softmax of them all
    // Only the best few groups of neighbouring experts are open. A group counts as its best expert, or with `sigmoid`
    // as the sum of its best two.
    int n_groups = 1;
    int n_open_groups = 1;
    float scale = 1; // of the shares
};

namespace op {

// experts = the indices with the highest score + bias, best first, ties to the lower index. shares = their scores,
// divided by the sum of those chosen if `normalize`, times the routing's scale and each expert's own.
struct Route {
    Value logits;
    bool normalize;
    Value experts, shares;
    Routing routing = {};
    const Weight* bias = nullptr;
    const Weight* expert_scales = nullptr;

    std::vector<Value> values() const { return {logits, experts, shares}; }
    std::vector<const Weight*> vectors() const { return {bias, expert_scales}; }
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

} // namespace op
} // namespace llama
