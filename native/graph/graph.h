#pragma once

#include <span>
#include <vector>

#include "graph/memory_layout.h"
#include "graph/ops.h"

namespace llama {

// An encoder reads whole sequences at once, and a decoder continues them. A model has one or both.
enum class Stage { encoder, decoder };

// A model, or a range of its layers, as a list of ops. It is built once and replayed for every micro-batch.
struct Graph {
    std::vector<Op> ops;
    size_t n_encoder_ops = 0; // they come first
    MemoryLayout memory;
    Value result;            // what the last op writes: logits, scores or hidden states. An encoder may have none
    std::vector<int> widths; // of the values, by id
    int input_width = 0;     // of a batch's vectors
    int embedding_width = 0; // of what op::Emit hands out
    int n_classes = 0;       // if the result is a classifier's scores
    int max_positions = 0;   // the rows of a table of positions. 0: there is none
    int32_t separator = -1;  // the token that ends the first text of a pair, if the graph tells the two apart

    std::span<const Op> ops_of(Stage stage) const {
        return stage == Stage::encoder ? std::span(ops).first(n_encoder_ops) : std::span(ops).subspan(n_encoder_ops);
    }

    Value new_value(int width) {
        widths.push_back(width);
        return {static_cast<int>(widths.size()) - 1, width};
    }

    // Each of these appends an op, and returns a new value for its `out`.
    template <class Specific>
    Value add(Specific op, int width) {
        const Value out = op.out = new_value(width);
        ops.emplace_back(std::move(op));
        return out;
    }
    Value add_norm(op::Norm norm) { return add(norm, norm.in.width); }
    Value add_elementwise(op::Elementwise elementwise);
    Value add_arrangement(op::Arrange arrange);
    std::vector<Value> add_products(op::MatMul matmul);
    Value add_product(op::MatMul matmul) { return add_products(std::move(matmul)).front(); }

    // Lets only the tokens whose output is wanted go on past the last op that needs them all.
    void narrow_to_outputs();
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
std::vector<UsedWeight> weights_of(const Op& op);

} // namespace llama
