#include <algorithm>

#include "backends/reference/pass.h"

namespace llama::reference {
namespace {

std::vector<double> apply(const Linear& linear, int expert, const float* in) {
    const Weight& weight = *linear.weight;
    std::vector<float> row(weight.columns), bias(weight.rows);
    if (linear.bias) linear.bias->decode_row(expert, bias.data());

    std::vector<double> out(bias.begin(), bias.end());
    for (int r = 0; r < weight.rows; ++r) {
        weight.decode_row(static_cast<size_t>(expert) * weight.rows + r, row.data());
        for (int c = 0; c < weight.columns; ++c) out[r] += static_cast<double>(row[c]) * in[c];
    }
    return out;
}

double gated(Activation activation, double linear, double gate) {
    if (activation == Activation::clamped_swiglu) linear = std::clamp(linear, -7.0, 7.0) + 1;
    return linear * activate(activation, gate);
}

void multiply(const op::MatMul& op, const op::MatMul::Product& product, const Pass& pass, int t, int choice) {
    const int expert = op.expert(pass.rows(op.experts)[t], choice);
    if (expert < 0) return;
    const float* in = pass.rows(op.in)[t] + (op.shares_input() ? 0 : choice * op.columns());
    const auto results_of = [&](const Linear& factor) {
        std::vector<double> results = factor ? apply(factor, expert, in) : std::vector<double>{};
        for (size_t r = 0; r < results.size(); ++r)
            results[r] += pass.at(factor.addend, t, choice * results.size() + r);
        return results;
    };
    const std::vector<double> linear = results_of(product.linear), gate = results_of(product.gate);
    for (size_t r = 0; r < linear.size(); ++r) {
        const size_t column = choice * linear.size() + r;
        const double result =
            product.gate ? gated(op.activation, linear[r], gate[r]) : activate(op.activation, linear[r]);
        pass.rows(product.out)[t][column] = static_cast<float>(pass.at(op.residual, t, column) + op.scale * result);
    }
}

} // namespace

void run(const op::MatMul& op, const Pass& pass) {
    for (const auto& product : op.products) {
        for (int t = 0; t < pass.rows(op.in).count; ++t) {
            for (int choice = 0; choice < op.choices(); ++choice) multiply(op, product, pass, t, choice);
        }
    }
}

} // namespace llama::reference
