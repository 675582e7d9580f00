#pragma once

#include "graph/weight.h"

namespace llama {

// A matrix of floats with a row for each token, which one op writes and later ones read; or some of its columns.
struct Value {
    int id = -1;
    int width = 0;
    int first_column = 0;

    explicit operator bool() const { return id >= 0; }
    Value columns(int first, int count) const { return {id, count, first_column + first}; }
};

// A value, a weight that stands for the same row for every token, or nothing.
struct Operand {
    Operand() = default;
    Operand(Value rows) : value(rows) {}
    Operand(const Weight* row) : weight(row) {}

    explicit operator bool() const { return value || weight; }
    int width() const { return weight ? weight->columns * static_cast<int>(weight->n_rows()) : value.width; }

    Value value;
    const Weight* weight = nullptr;
};

} // namespace llama
