#include "runtime/route_recorder.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace llama {

RouteRecorder::RouteRecorder(const Graph& graph, bool guesses) : guesses_(guesses) {
    const op::MatMul* latest = nullptr; // a router comes just before its op::Route
    for (const Op& op : graph.ops) {
        if (const auto* const route = std::get_if<op::Route>(&op)) {
            layer_of_[route->logits.id] = layer_of_[route->experts.id] = layers_.size();
            layers_.push_back({guesses ? gate_of(*latest, *route) : Gate{}, {}, {}});
            record_.expert_bytes.push_back(0);
            record_.n_experts = route->logits.width;
            record_.n_used = route->experts.width;
        } else if (const auto* const matmul = std::get_if<op::MatMul>(&op)) {
            latest = matmul;
            int64_t bytes = 0;
            for (const auto& [weight, use] : weights_of(op)) bytes += use.multiplied ? weight->bytes() : 0;
            if (matmul->experts) {
                record_.expert_bytes[layer_of_.at(matmul->experts.id)] += bytes / record_.n_experts;
            } else {
                record_.other_bytes += bytes;
            }
        }
    }
    record_.n_layers = static_cast<int>(layers_.size());
    if (layers_.empty()) fail(Status::invalid_argument, "the model is dense: it has no experts, and so no routes");
}

RouteRecorder::Gate RouteRecorder::gate_of(const op::MatMul& router, const op::Route& route) {
    const auto or_zeros = [&](const Weight* bias) {
        return bias ? bias->decoded() : std::vector<float>(route.logits.width);
    };
    const Linear& linear = router.products.front().linear;
    return {linear.weight->decoded(), or_zeros(linear.bias), or_zeros(route.bias), router.scale, route.routing.sigmoid};
}

void RouteRecorder::begin(const Batch& batch) {
    if (record_.experts.size() + batch.n_tokens * layers_.size() * record_.n_used > most_choices)
        fail(Status::invalid_argument, "a record of routes can hold at most ", most_choices, " choices of experts");
    for (Layer& layer : layers_) {
        layer.experts.clear();
        layer.early.clear();
    }
}

void RouteRecorder::add(const op::Route& op, std::span<const float> experts) {
    std::vector<int16_t>& rows = layers_[layer_of_.at(op.experts.id)].experts;
    for (const float expert : experts) rows.push_back(static_cast<int16_t>(expert));
}

// As op::Route chooses, but with every group of experts open.
void RouteRecorder::guess(const op::MatMul& op, const float* input) {
    const auto before = layer_of_.find(op.products.front().out.id);
    if (before == layer_of_.end() || before->second + 1 == layers_.size()) return;
    Layer& layer = layers_[before->second + 1];
    const Gate& gate = layer.gate;

    const size_t n_experts = record_.n_experts, width = op.columns();
    std::vector<float> ranks(n_experts);
    for (size_t e = 0; e < n_experts; ++e) {
        ranks[e] =
            gate.scale * std::transform_reduce(input, input + width, &gate.matrix[e * width], gate.logit_bias[e]);
    }
    const float top = std::ranges::max(ranks);
    for (float& rank : ranks) rank = gate.sigmoid ? 1 / (1 + std::exp(-rank)) : std::exp(rank - top);
    const float total = gate.sigmoid ? 1 : std::accumulate(ranks.begin(), ranks.end(), 0.f);
    for (size_t e = 0; e < n_experts; ++e) ranks[e] = ranks[e] / total + gate.choice_bias[e];

    for (int choice = 0; choice < record_.n_used; ++choice) {
        const auto best = std::ranges::max_element(ranks);
        layer.early.push_back(static_cast<int16_t>(best - ranks.begin()));
        *best = -INFINITY;
    }
}

void RouteRecorder::finish(const Batch& batch, std::span<const int32_t> outputs) {
    keep(&Layer::experts, record_.experts, batch.n_tokens, outputs);
    if (guesses_) keep(&Layer::early, record_.early, batch.n_tokens, outputs);
    for (int t = 0; t < batch.n_tokens; ++t) record_.tokens.push_back(batch.tokens ? batch.tokens[t] : -1);
    record_.step_sizes.push_back(batch.n_tokens);
}

// A layer has a row for every token, for each output, or for none.
void RouteRecorder::keep(std::vector<int16_t> Layer::* rows, std::vector<int16_t>& to, size_t n_tokens,
                         std::span<const int32_t> outputs) const {
    const size_t n_used = record_.n_used, first = record_.tokens.size();
    to.resize((first + n_tokens) * layers_.size() * n_used, -1);
    for (size_t layer = 0; layer < layers_.size(); ++layer) {
        const std::vector<int16_t>& from = layers_[layer].*rows;
        const size_t n_rows = from.size() / n_used;
        if (n_rows != n_tokens && n_rows != outputs.size() && n_rows != 0)
            fail(Status::internal, "a layer showed the routes of ", n_rows, " of ", n_tokens, " tokens");
        for (size_t row = 0; row < n_rows; ++row) {
            const size_t token = first + (n_rows == n_tokens ? row : outputs[row]);
            std::copy_n(&from[row * n_used], n_used, &to[(token * layers_.size() + layer) * n_used]);
        }
    }
}

} // namespace llama
