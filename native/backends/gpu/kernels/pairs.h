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

// All that a result needs but its sums, which a kernel may fetch before it has those.
struct Pending {
    Address place; // 0 if there is no such result
    float residual, linear_addend, gate_addend;
};

// For the i-th row of a unit's strip. With a gate, side 0 has the one result.
DEVICE Pending prepare_result(Product product, Finish finish, uint pair, uint unit, uint side, uint i) {
    const uint rows = product.linear.matrix.rows, row = row_in_unit(product, unit, side, i);
    Pending pending = {0, 0.0f, 0.0f, 0.0f};
    if (row >= rows || (side == 1 && has_gate_matrix(product))) return pending;
    const uint token = pair / finish.choices, column = pair % finish.choices * rows + row;
    pending.place = product.output.data + (Address(token) * product.output.stride + column) * 4;
    pending.linear_addend = element_or(product.linear.bias, finish.expert * rows + row, 0.0f) +
                            value_or(product.linear.addend, token, column, 0.0f);
    pending.gate_addend = element_or(product.gate.bias, finish.expert * rows + row, 0.0f) +
                          value_or(product.gate.addend, token, column, 0.0f);
    pending.residual = value_or(finish.residual, token, column, 0.0f);
    return pending;
}

// Takes the sums of that row of both strips.
DEVICE void complete_result(Product product, Finish finish, Pending pending, uint side, float first, float second) {
    if (pending.place == 0) return;
    float result = (side == 0 ? first : second) + pending.linear_addend, factor = 1.0f;
    if (has_gate_matrix(product) || product.gate.addend.data != 0) {
        factor = finish.activation == Curve::clamped_swiglu ? max(min(result, 7.0f), -7.0f) + 1.0f : result;
        result = (has_gate_matrix(product) ? second : 0.0f) + pending.gate_addend;
    }
    ((float*)pending.place)[0] = pending.residual + finish.scale * factor * activate(finish.activation, result);
}

DEVICE void store_side(Product product, Finish finish, uint pair, uint unit, uint side, uint i, float first,
                       float second) {
    complete_result(product, finish, prepare_result(product, finish, pair, unit, side, i), side, first, second);
}

DEVICE void store_unit(Product product, Finish finish, uint pair, uint unit, uint i, float first, float second) {
    for (uint side = 0; side < 2; ++side) store_side(product, finish, pair, unit, side, i, first, second);
}
