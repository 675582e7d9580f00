#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "backends/reference/pass.h"

namespace llama::reference {
namespace {

// An operand's row at the width of `out`, or `otherwise` throughout if it is absent.
std::vector<double> spread(const Operand& operand, const Pass& pass, int t, Value out, double otherwise) {
    std::vector<double> result(out.width, otherwise);
    if (!operand) return result;
    const std::vector<float> constants = operand.weight ? operand.weight->decoded() : std::vector<float>();
    const float* const row = operand.weight ? constants.data() : pass.rows(operand.value)[t];
    for (int i = 0; i < out.width; ++i) result[i] = row[i / (out.width / operand.width())];
    return result;
}

} // namespace

double activate(Activation activation, double x) {
    using std::numbers::pi, std::numbers::sqrt2;
    switch (activation) {
    case Activation::none: return x;
    case Activation::silu: return x / (1 + std::exp(-x));
    case Activation::gelu: return x / 2 * (1 + std::erf(x / sqrt2));
    case Activation::gelu_tanh: return x / 2 * (1 + std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x)));
    case Activation::relu: return std::max(x, 0.0);
    case Activation::relu_squared: return std::max(x, 0.0) * x;
    case Activation::sigmoid: return 1 / (1 + std::exp(-x));
    case Activation::tanh: return std::tanh(x);
    case Activation::exp: return std::exp(x);
    case Activation::clamped_swiglu: return std::min(x, 7.0) / (1 + std::exp(-1.702 * std::min(x, 7.0)));
    }
    return x;
}

void softmax(std::vector<double>& values) {
    const double highest = *std::ranges::max_element(values);
    for (double& value : values) value = std::exp(value - highest);
    const double total = std::accumulate(values.begin(), values.end(), 0.0);
    for (double& value : values) value /= total;
}

void run(const op::Input& op, const Pass& pass) {
    const ValueRows out = pass.rows(op.out);
    const size_t width = op.out.width;
    for (int t = 0; t < out.count; ++t) {
        if (pass.batch.vectors) {
            std::copy_n(pass.batch.vectors + t * width, width, out[t]);
        } else if (op.table) {
            op.table->decode_row(pass.batch.tokens[t], out[t]);
        } else {
            std::fill_n(out[t], width, 0);
        }
        for (size_t i = 0; i < width; ++i) out[t][i] *= op.scale;
    }
}

void run(const op::Lookup& op, const Pass& pass) {
    const ValueRows out = pass.rows(op.out);
    for (int t = 0; t < out.count; ++t) {
        op.table->decode_row(pass.batch.index(op.by, t), out[t]);
        if (op.skips_vectors && pass.batch.vectors) std::fill_n(out[t], op.out.width, 0);
        for (int i = 0; i < op.out.width; ++i) {
            out[t][i] = static_cast<float>(pass.at(op.residual, t, i) + op.scale * out[t][i]);
        }
    }
}

void run(const op::Norm& op, const Pass& pass) {
    const ValueRows in = pass.rows(op.in), out = pass.rows(op.out);
    const std::vector<float> gain = op.gain ? op.gain->decoded() : std::vector{1.0f};
    const std::vector<float> bias = op.bias ? op.bias->decoded() : std::vector{0.0f};
    for (int t = 0; t < in.count; ++t) {
        for (int first = 0, end = op.size; first < op.in.width; first = end, end += op.size) {
            const double mean = op.centred ? std::accumulate(in[t] + first, in[t] + end, 0.0) / op.size : 0;
            double squares = 0;
            for (int i = first; i < end; ++i) squares += (in[t][i] - mean) * (in[t][i] - mean);
            const double root = std::sqrt(squares / op.size + op.epsilon);
            for (int i = first; i < end; ++i) {
                const double normed = (in[t][i] - mean) / root * gain[i % gain.size()] + bias[i % bias.size()];
                out[t][i] = static_cast<float>(pass.at(op.residual, t, i) + normed);
            }
        }
    }
}

void run(const op::Elementwise& op, const Pass& pass) {
    const ValueRows out = pass.rows(op.out);
    for (int t = 0; t < out.count; ++t) {
        const std::vector<double> in = spread(op.in, pass, t, op.out, 0),
                                  factor = spread(op.factor, pass, t, op.out, 1),
                                  residual = spread(op.residual, pass, t, op.out, 0);
        for (int i = 0; i < op.out.width; ++i) {
            out[t][i] = static_cast<float>(residual[i] + op.scale * factor[i] * activate(op.activation, in[i]));
            if (op.bounds) out[t][i] = std::clamp(out[t][i], op.bounds->lowest, op.bounds->highest);
        }
    }
}

void run(const op::Arrange& op, const Pass& pass) {
    for (int t = 0; t < pass.rows(op.out).count; ++t) {
        float* out = pass.rows(op.out)[t];
        for (int group = 0; group < op.n_groups; ++group) {
            for (const auto& [in, first, width, step] : op.pieces) {
                for (int i = 0; i < width; ++i) *out++ = pass.rows(in)[t][first + group * step + i];
            }
        }
    }
}

} // namespace llama::reference
