#include "runtime/input_statistics.h"

namespace llama {

InputStatistics::InputStatistics(const Graph& graph) {
    for (const auto& [weight, use] : weights_of(graph)) {
        if (!use.multiplied) continue;
        indices_[weight] = entries_.size();
        const size_t n_experts = weight->experts;
        entries_.push_back({weight, std::vector<double>(n_experts * weight->columns), std::vector<int64_t>(n_experts)});
    }
}

void InputStatistics::add(const op::MatMul& op, int expert, const float* input) {
    const size_t columns = op.columns();
    for (const auto& product : op.products) {
        for (const Linear& linear : {product.linear, product.gate}) {
            if (!indices_.contains(linear.weight)) continue; // absent, or an adapter's
            Entry& entry = entries_[indices_.at(linear.weight)];
            double* const sums = &entry.sums[expert * columns];
            for (size_t c = 0; c < columns; ++c) sums[c] += static_cast<double>(input[c]) * input[c];
            ++entry.counts[expert];
        }
    }
}

} // namespace llama
