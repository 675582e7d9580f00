#pragma once

#include <map>
#include <vector>

#include "graph/ops.h"

namespace llama {

// What an attention layer remembers of each token.
struct KvShape {
    int n_heads;
    int key_size;
    int value_size;
};

// A model, or a range of its layers, as a list of ops. It is built once and replayed for every micro-batch.
struct Graph {
    std::vector<Op> ops;
    std::map<int, KvShape> memory; // by layer, for those that have any
    Value result;                  // what the last op writes: logits, or hidden states
    int n_values = 0;

    Value new_value(int width, Rows rows = Rows::tokens) { return {n_values++, width, rows}; }

    // Appends the op, and returns a new value for each of its products.
    std::vector<Value> add_products(op::MatMul matmul);
    Value add_product(op::MatMul matmul) { return add_products(std::move(matmul)).front(); }
};

// How a graph uses a weight, which decides the form that a backend keeps it in.
struct WeightUse {
    bool multiplied = false;
    bool looked_up = false;
    bool elementwise = false;
};

struct UsedWeight {
    const Weight* weight;
    WeightUse use;
};

// Each weight once, in the order of first use.
std::vector<UsedWeight> weights_of(const Graph& graph);

} // namespace llama
