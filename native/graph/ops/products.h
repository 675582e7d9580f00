#pragma once

#include <vector>

#include "graph/constants.h"
#include "graph/value.h"

namespace llama {

struct Linear {
    const Weight* weight = nullptr;
    const Weight* bias = nullptr;
    Value addend = {}; // like a bias, but for each token: what adapters add

    explicit operator bool() const { return weight != nullptr; }
};

namespace op {

// Several products of one input: out = residual + scale * linear(in) * activation(gate(in)), or without a gate,
// residual + scale * activation(linear(in)). The residual may be absent.
//
// If the weights are banks, a row of `out` holds one result for each expert that the token chose, or with no
// `experts` for each matrix in turn. A row of `in` holds either one vector for them all or one for each. A
// negative choice is skipped, and its result is left unwritten.
struct MatMul {
    struct Product {
        Linear linear;
        Linear gate = {};
        Value out = {};
    };

    Value in;
    std::vector<Product> products;
    Activation activation = Activation::none;
    float scale = 1;
    Value residual = {};
    Value experts = {};

    int choices() const { return experts ? experts.width : products.front().linear.weight->experts; }
    int columns() const { return products.front().linear.weight->columns; }
    bool shares_input() const { return in.width == columns(); }
    // `chosen` is the token's row of `experts`.
    int expert(const float* chosen, int choice) const { return experts ? static_cast<int>(chosen[choice]) : choice; }

    std::vector<Value> values() const {
        std::vector<Value> all{in, residual, experts};
        for (const Product& product : products)
            all.insert(all.end(), {product.linear.addend, product.gate.addend, product.out});
        return all;
    }
};

} // namespace op
} // namespace llama
