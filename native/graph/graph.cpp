#include "graph/graph.h"

#include <unordered_map>

namespace llama {
namespace {

class WeightLister {
public:
    std::vector<UsedWeight> weights;

    void operator()(const op::Input& op) { note(op.table, &WeightUse::looked_up); }
    void operator()(const op::Norm& op) { note(op.gain, &WeightUse::elementwise); }
    void operator()(const op::RopeAngles& op) { note(op.divisors, &WeightUse::elementwise); }
    void operator()(const op::MatMul& op) {
        for (const auto& product : op.products) {
            for (const Linear& linear : {product.gate, product.linear}) {
                note(linear.weight, &WeightUse::multiplied);
                note(linear.bias, &WeightUse::elementwise);
            }
        }
    }
    void operator()(const op::RopeStore&) {}
    void operator()(const op::Attention&) {}
    void operator()(const op::Route&) {}
    void operator()(const op::MixExperts&) {}
    void operator()(const op::SelectOutputs&) {}

private:
    void note(const Weight* weight, bool WeightUse::* use) {
        if (!weight) return;
        const auto [entry, is_new] = indices_.emplace(weight, weights.size());
        if (is_new) weights.push_back({weight, {}});
        weights[entry->second].use.*use = true;
    }

    std::unordered_map<const Weight*, size_t> indices_;
};

} // namespace

std::vector<Value> Graph::add_products(op::MatMul matmul) {
    std::vector<Value> outs;
    for (auto& product : matmul.products) {
        product.out = outs.emplace_back(new_value(product.linear.weight->rows * matmul.choices(), matmul.in.rows));
    }
    ops.push_back(std::move(matmul));
    return outs;
}

std::vector<UsedWeight> weights_of(const Graph& graph) {
    WeightLister lister;
    for (const Op& op : graph.ops) std::visit(lister, op);
    return std::move(lister.weights);
}

} // namespace llama
