// What a product's groups work on, and what becomes of their sums. The twins share this.
#pragma once

struct Work {
    uint expert, n_pairs;
};

DEVICE uint* list_of(Pairs pairs, uint expert) { return (uint*)pairs.lists + expert * (pairs.n_tokens + 1); }

DEVICE Work work_of(Pairs pairs, uint y) {
    Work work = {y, pairs.n_tokens};
    if (pairs.one_each != 0) {
        const float expert = value_or(pairs.chosen, y / pairs.choices, y % pairs.choices, float(y % pairs.choices));
        work.expert = uint(max(expert, 0.0f));
        work.n_pairs = expert < 0.0f ? 0 : 1;
    } else if (pairs.lists != 0) {
        work.n_pairs = list_of(pairs, y)[0];
    }
    return work;
}

DEVICE uint pair_of(Pairs pairs, uint y, uint i) {
    if (pairs.one_each != 0) return y;
    if (pairs.lists != 0) return list_of(pairs, y)[1 + i];
    return i * pairs.choices + y;
}

DEVICE Address input_of(Rows input, Pairs pairs, uint columns, uint pair) {
    const uint first = pairs.shares_input != 0 ? 0 : pair % pairs.choices * columns;
    return input.data + (Address(pair / pairs.choices) * input.stride + first) * 4;
}

DEVICE bool has_gate_matrix(Product product) { return product.gate.matrix.data != 0; }

// `side` is 0 or 1, and `i` counts within that strip of the unit.
DEVICE uint row_in_unit(Product product, uint unit, uint side, uint i) {
    return (has_gate_matrix(product) ? unit : 2 * unit + side) * strip_rows + i;
}

DEVICE MatrixRow find_unit_row(Product product, Format format, uint expert, uint unit, uint side, uint i) {
    Matrix matrix = product.linear.matrix;
    if (side == 1 && has_gate_matrix(product)) matrix = product.gate.matrix;
    return find_row(matrix, format, expert, row_in_unit(product, unit, side, i));
}

struct Finish {
    Rows residual;
    Curve activation;
    float scale;
    uint choices, expert;
};

DEVICE void store_result(Product product, Finish finish, uint pair, uint row, float linear_sum, float gate_sum) {
    const uint rows = product.linear.matrix.rows;
    if (row >= rows) return;
    const uint token = pair / finish.choices, column = pair % finish.choices * rows + row;
    const float residual = value_or(finish.residual, token, column, 0.0f);
    float result = linear_sum + element_or(product.linear.bias, finish.expert * rows + row, 0.0f) +
                   value_or(product.linear.addend, token, column, 0.0f);
    float factor = 1.0f;
    if (has_gate_matrix(product) || product.gate.addend.data != 0) {
        factor = finish.activation == Curve::clamped_swiglu ? max(min(result, 7.0f), -7.0f) + 1.0f : result;
        result = gate_sum + element_or(product.gate.bias, finish.expert * rows + row, 0.0f) +
                 value_or(product.gate.addend, token, column, 0.0f);
    }
    row_of(product.output, token)[column] = residual + finish.scale * factor * activate(finish.activation, result);
}

// These take the sums of the i-th row of each of a unit's strips. With a gate, side 0 stores the one result.
DEVICE void store_side(Product product, Finish finish, uint pair, uint unit, uint side, uint i, float first,
                       float second) {
    const bool gated = has_gate_matrix(product);
    if (gated && side == 1) return;
    store_result(product, finish, pair, row_in_unit(product, unit, side, i), side == 0 ? first : second,
                 gated ? second : 0.0f);
}

DEVICE void store_unit(Product product, Finish finish, uint pair, uint unit, uint i, float first, float second) {
    for (uint side = 0; side < 2; ++side) store_side(product, finish, pair, unit, side, i, first, second);
}
