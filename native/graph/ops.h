// The operations of a graph. Each is coarse enough to be one stage of a backend, and all but attention treat every
// token alone. backends/reference states what each computes.
#pragma once

#include <variant>
#include <vector>

#include "graph/constants.h"
#include "graph/weight.h"

namespace llama {

// Whether a value has a row for each token of a micro-batch, or only for those whose output is wanted.
enum class Rows { tokens, outputs };

// A matrix of floats that one op writes and later ones read.
struct Value {
    int id = -1;
    int width = 0;
    Rows rows = Rows::tokens;

    explicit operator bool() const { return id >= 0; }
};

// Which two dimensions of a head turn together.
enum class RopePairs { adjacent, halves };

struct Linear {
    const Weight* weight = nullptr;
    const Weight* bias = nullptr;

    explicit operator bool() const { return weight != nullptr; }
};

// Each op lists the values that it touches, for the buffer plan.
namespace op {

// out = scale * table[token], or scale * the batch's own vectors where it brings them. With no table, it must.
struct Input {
    const Weight* table = nullptr;
    float scale = 1;
    Value out;

    std::vector<Value> values() const { return {out}; }
};

// out = gain * in / sqrt(mean(in^2) + epsilon)
struct Norm {
    Value in;
    const Weight* gain;
    float epsilon;
    Value out;

    std::vector<Value> values() const { return {in, out}; }
};

// Several products of one input: out = residual + scale * linear(in) * activation(gate(in)), where the residual and
// the gate may be absent.
//
// With `experts`, the weights are banks, and a row of `out` holds one result for each expert that the token chose.
// A row of `in` holds either one vector for them all or one for each.
struct MatMul {
    struct Product {
        Linear linear;
        Linear gate = {};
        Value out = {};
    };

    Value in;
    std::vector<Product> products;
    Activation activation = Activation::silu;
    float scale = 1;
    Value residual = {};
    Value experts = {};

    int choices() const { return experts ? experts.width : 1; }
    int columns() const { return products.front().linear.weight->columns; }
    bool shares_input() const { return in.width == columns(); }

    std::vector<Value> values() const {
        std::vector<Value> all{in, residual, experts};
        for (const Product& product : products) all.push_back(product.out);
        return all;
    }
};

// out = the cosines, then the sines, of position * frequencies / divisors. Every layer reads the same one.
struct RopeAngles {
    std::vector<float> frequencies;
    const Weight* divisors = nullptr;
    Value out;

    std::vector<Value> values() const { return {out}; }
};

// Turns the first angles.width dimensions of each query and key head, and writes keys and values to the layer's
// memory. out = the turned queries. With no angles, nothing turns.
struct RopeStore {
    Value queries, keys, new_values, angles;
    RopePairs pairs;
    int layer;
    Value out;

    std::vector<Value> values() const { return {queries, keys, new_values, angles, out}; }
};

// out = softmax(scale * queries . keys) . values, over what the token's sequence holds up to the token itself.
// Consecutive query heads share a key head.
struct Attention {
    Value queries;
    float scale;
    int layer;
    Value out;

    std::vector<Value> values() const { return {queries, out}; }
};

// experts = the indices of the highest logits, best first, ties to the lower index. shares = their softmax, taken
// over the chosen alone if `normalize`, or else over all.
struct Route {
    Value logits;
    bool normalize;
    Value experts, shares;

    std::vector<Value> values() const { return {logits, experts, shares}; }
};

// out = residual + scale * the sum of each expert's result times its share, in the order chosen.
struct MixExperts {
    Value results, shares;
    float scale;
    Value residual;
    Value out;

    std::vector<Value> values() const { return {results, shares, residual, out}; }
};

// out = the rows of `in` whose output is wanted.
struct SelectOutputs {
    Value in;
    Value out;

    std::vector<Value> values() const { return {in, out}; }
};

} // namespace op

using Op = std::variant<op::Input, op::Norm, op::MatMul, op::RopeAngles, op::RopeStore, op::Attention, op::Route,
                        op::MixExperts, op::SelectOutputs>;

} // namespace llama
