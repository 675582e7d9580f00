#include "graph/graph.h"

#include <algorithm>
#include <unordered_map>

namespace llama {
namespace {

class WeightLister {
public:
    std::vector<UsedWeight> weights;

    void operator()(const op::MatMul& op) {
        for (const auto& product : op.products) {
            for (const Linear& linear : {product.gate, product.linear}) {
                note(linear.weight, &WeightUse::multiplied);
                note(linear.bias, &WeightUse::elementwise);
            }
        }
    }

    void operator()(const auto& op) {
        if constexpr (requires { op.table; }) note(op.table, &WeightUse::looked_up);
        if constexpr (requires { op.vectors(); }) {
            for (const Weight* weight : op.vectors()) note(weight, &WeightUse::elementwise);
        }
    }

private:
    void note(const Weight* weight, bool WeightUse::* use) {
        if (!weight) return;
        const auto [entry, is_new] = indices_.emplace(weight, weights.size());
        if (is_new) weights.push_back({weight, {}});
        weights[entry->second].use.*use = true;
    }

    std::unordered_map<const Weight*, size_t> indices_;
};

bool needs_all_tokens(const Op& op) {
    return std::visit([]<class Specific>(const Specific&) { return requires { Specific::needs_all_tokens; }; }, op);
}

std::vector<bool> touched_by(std::span<const Op> ops, size_t n_values) {
    std::vector<bool> touched(n_values);
    for (const Op& op : ops) {
        for (const Value value : values_of(op)) {
            if (value) touched[value.id] = true;
        }
    }
    return touched;
}

} // namespace

Value Graph::add_elementwise(op::Elementwise elementwise) {
    return add(elementwise,
               std::max({elementwise.in.width(), elementwise.factor.width(), elementwise.residual.width()}));
}

Value Graph::add_arrangement(op::Arrange arrange) {
    int width = 0;
    for (const op::Arrange::Piece& piece : arrange.pieces) width += piece.width * arrange.n_groups;
    return add(std::move(arrange), width);
}

std::vector<Value> Graph::add_products(op::MatMul matmul) {
    std::vector<Value> outs;
    for (auto& product : matmul.products) {
        product.out = outs.emplace_back(new_value(product.linear.weight->rows * matmul.choices()));
    }
    ops.push_back(std::move(matmul));
    return outs;
}

void Graph::narrow_to_outputs() {
    const size_t cut = std::find_if(ops.rbegin(), ops.rend(), needs_all_tokens).base() - ops.begin();
    const std::vector<bool> before = touched_by(std::span(ops).first(cut), widths.size());
    const std::vector<bool> after = touched_by(std::span(ops).subspan(cut), widths.size());
    op::KeepOutputs keep;
    for (int id = 0; id < std::ssize(widths); ++id) {
        if (before[id] && after[id]) keep.live.push_back({id, widths[id]});
    }
    ops.insert(ops.begin() + cut, std::move(keep));
}

std::vector<UsedWeight> weights_of(const Graph& graph) {
    WeightLister lister;
    for (const Op& op : graph.ops) std::visit(lister, op);
    return std::move(lister.weights);
}

std::vector<UsedWeight> weights_of(const Op& op) {
    WeightLister lister;
    std::visit(lister, op);
    return std::move(lister.weights);
}

} // namespace llama
