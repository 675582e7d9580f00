// Ops that make, reshape or hand out rows.
#pragma once

#include <optional>
#include <vector>

#include "graph/constants.h"
#include "graph/value.h"

namespace llama::op {

// out = scale * table[token], or scale * the batch's own vectors where it brings them. With neither, zeros.
struct Input {
    static constexpr bool needs_all_tokens = true;

    const Weight* table = nullptr;
    float scale = 1;
    Value out;

    std::vector<Value> values() const { return {out}; }
};

// out = residual + scale * the table's row for each token. A batch of vectors counts as token 0 throughout.
struct Lookup {
    static constexpr bool needs_all_tokens = true;
    enum class By { token, position, segment };

    const Weight* table;
    By by;
    float scale = 1;
    Value residual = {};
    Value out = {};
    bool skips_vectors = false; // they get rows of zeros instead

    std::vector<Value> values() const { return {residual, out}; }
};

// out = residual + gain * x / sqrt(mean(x^2) + epsilon) + bias, where x is each group of `size` columns, less its mean
// if `centred`. A gain or a bias has the width of one group or of them all. They and the residual may be absent.
struct Norm {
    Value in;
    const Weight* gain = nullptr;
    const Weight* bias = nullptr;
    float epsilon;
    bool centred = false;
    int size = in.width;
    Value residual = {};
    Value out = {};

    std::vector<Value> values() const { return {in, residual, out}; }
    std::vector<const Weight*> vectors() const { return {gain, bias}; }
};

// out = residual + scale * factor * activation(in), where the residual and the factor may be absent. In an operand
// that is narrower than `out`, each entry stands for a whole group of neighbouring columns.
struct Elementwise {
    struct Bounds {
        float lowest, highest;

        bool operator==(const Bounds&) const = default;
    };

    Operand in;
    Activation activation = Activation::none;
    Operand factor = {};
    float scale = 1;
    Operand residual = {};
    Value out = {};
    std::optional<Bounds> bounds = {}; // that `out` is clamped to

    std::vector<Value> values() const { return {in.value, factor.value, residual.value, out}; }
    std::vector<const Weight*> vectors() const { return {in.weight, factor.weight, residual.weight}; }
};

// Splits, joins or repeats, head by head: each of `n_groups` groups of `out` is one piece after another.
struct Arrange {
    // For group g, `width` columns from column first + g * step.
    struct Piece {
        Value in;
        int first;
        int width;
        int step;
    };

    std::vector<Piece> pieces;
    int n_groups;
    Value out = {};

    std::vector<Value> values() const {
        std::vector<Value> all{out};
        for (const Piece& piece : pieces) all.push_back(piece.in);
        return all;
    }
};

// Moves the rows whose output is wanted to the top of each value. Later ops see only those.
struct KeepOutputs {
    std::vector<Value> live;

    std::vector<Value> values() const { return live; }
};

// Hands `in` to the batch as its embeddings, if it wants them. One that wants no result ends here.
struct Emit {
    Value in;

    std::vector<Value> values() const { return {in}; }
};

// These two carry a value between devices, through rows that lie one after another in host memory.
struct Send {
    Value in;
    float* rows;

    std::vector<Value> values() const { return {in}; }
};

struct Receive {
    const float* rows;
    Value out;

    std::vector<Value> values() const { return {out}; }
};

} // namespace llama::op
