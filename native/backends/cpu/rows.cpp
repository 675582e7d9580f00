#include "backends/cpu/rows.h"

#include <algorithm>
#include <cmath>

namespace llama::cpu {
namespace {

// An operand of op::Elementwise.
class Spread {
public:
    Spread(const Operand& operand, int width, const Workspace& workspace)
        : rows_(workspace.rows(operand.value)), constants_(workspace.weights.floats(operand.weight)), width_(width),
          repeats_(operand ? width / operand.width() : 1) {}

    // At full width, for which `scratch` has room. Null if the operand is absent.
    const float* row(int t, float* scratch) const {
        const float* const own = constants_ ? constants_ : rows_[t];
        if (repeats_ == 1) return own;
        for (int i = 0; i < width_ / repeats_; ++i) std::fill_n(scratch + i * repeats_, repeats_, own[i]);
        return scratch;
    }

private:
    ValueRows rows_;
    const float* constants_;
    int width_, repeats_;
};

} // namespace

void run(const op::Input& op, const Workspace& workspace) {
    const MicroBatch& batch = workspace.batch;
    const ValueRows out = workspace.rows(op.out);
    const size_t width = op.out.width;
    if (!batch.vectors && !op.table)
        return workspace.for_each_row(out.count, op.out.width, [&](int t, int) { std::fill_n(out[t], width, 0); });
    const Matrix* table = batch.vectors ? nullptr : &workspace.weights.matrix(op.table);
    workspace.scratch.prepare(table ? table->row_bytes : 0, batch.threads);
    workspace.for_each_row(out.count, op.out.width, [&](int t, int thread) {
        if (table) table->decode_row(batch.tokens[t], workspace.scratch.of(thread), out[t]);
        const float* const in = table ? out[t] : batch.vectors + t * width;
        std::transform(in, in + width, out[t], [scale = op.scale](float value) { return value * scale; });
    });
}

void run(const op::Lookup& op, const Workspace& workspace) {
    const ValueRows residual = workspace.rows(op.residual), out = workspace.rows(op.out);
    const Matrix& table = workspace.weights.matrix(op.table);
    workspace.scratch.prepare(table.row_bytes, workspace.batch.threads);
    workspace.for_each_row(out.count, op.out.width, [&](int t, int thread) {
        table.decode_row(workspace.batch.index(op.by, t), workspace.scratch.of(thread), out[t]);
        if (op.skips_vectors && workspace.batch.vectors) std::fill_n(out[t], op.out.width, 0);
        workspace.kernels.elementwise({out[t], nullptr, residual[t], Activation::none, op.scale, op.out.width, out[t]});
    });
}

void run(const op::Norm& op, const Workspace& workspace) {
    const ValueRows in = workspace.rows(op.in), residual = workspace.rows(op.residual), out = workspace.rows(op.out);
    const float *const gain = workspace.weights.floats(op.gain), *const bias = workspace.weights.floats(op.bias);
    const bool wide_gain = Operand(op.gain).width() > op.size, wide_bias = Operand(op.bias).width() > op.size;
    workspace.for_each_row(in.count, op.in.width, [&](int t, int) {
        for (int first = 0; first < op.in.width; first += op.size) {
            workspace.kernels.norm({in[t] + first, gain + (wide_gain ? first : 0), bias + (wide_bias ? first : 0),
                                    residual[t] + (op.residual ? first : 0), op.epsilon, op.centred, op.size,
                                    out[t] + first});
        }
    });
}

void run(const op::Elementwise& op, const Workspace& workspace) {
    const int width = op.out.width;
    const Spread in(op.in, width, workspace), factor(op.factor, width, workspace),
        residual(op.residual, width, workspace);
    const ValueRows out = workspace.rows(op.out);
    workspace.scratch.prepare(3 * sizeof(float) * width, workspace.batch.threads);
    workspace.for_each_row(out.count, width, [&](int t, int thread) {
        float* const scratch = workspace.scratch.of<float>(thread);
        workspace.kernels.elementwise({in.row(t, scratch), factor.row(t, scratch + width),
                                       residual.row(t, scratch + 2 * width), op.activation, op.scale, width, out[t]});
        if (!op.bounds) return;
        std::transform(out[t], out[t] + width, out[t], [bounds = *op.bounds](float value) {
            return std::min(std::max(value, bounds.lowest), bounds.highest);
        });
    });
}

void run(const op::Arrange& op, const Workspace& workspace) {
    const ValueRows out = workspace.rows(op.out);
    const int group_width = op.out.width / op.n_groups;
    workspace.for_each_row(out.count, op.out.width, [&](int t, int) {
        float* to = out[t];
        for (const auto& [in, first, width, step] : op.pieces) {
            const float* const from = workspace.rows(in)[t] + first;
            for (int group = 0; group < op.n_groups; ++group)
                std::copy_n(from + group * step, width, to + group * group_width);
            to += width;
        }
    });
}

void run(const op::RopeAngles& op, const Workspace& workspace) {
    const ValueRows out = workspace.rows(op.out);
    const size_t n_pairs = op.frequencies.size();
    workspace.for_each_row(out.count, op.out.width, [&](int t, int) {
        for (size_t i = 0; i < n_pairs; ++i) {
            const int32_t position = workspace.batch.position(t, op.axes.empty() ? 0 : op.axes[i]);
            const float angle = static_cast<float>(position) * op.frequencies[i];
            out[t][i] = op.magnitude * std::cos(angle);
            out[t][n_pairs + i] = op.magnitude * std::sin(angle);
        }
    });
}

} // namespace llama::cpu
