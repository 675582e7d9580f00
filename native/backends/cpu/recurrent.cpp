#include "backends/cpu/recurrent.h"

#include <algorithm>

namespace llama::cpu {
namespace {

// Threads share out slices of columns where there are no heads.
constexpr int slice_columns = 8 * state_strip;

// One head or slice of one run.
struct Part {
    const Workspace& workspace;
    const Run& run;
    int index;

    Writes writes(Value value, int column) const {
        const ValueRows rows = workspace.rows(value);
        return {rows[run.first_row] + column, rows.stride};
    }

    Reads reads(Value value, int column) const {
        const Writes rows = writes(value, column);
        return {rows.first, rows.stride};
    }

    const float* floats(const Weight* weight, int first) const {
        return weight ? workspace.weights.floats(weight) + first : nullptr;
    }

    HeadRun columns(const ScanHeads& heads, int head, int first, int count, Value out) const {
        const int first_key = heads.first_key(head), first_value = head * heads.value_size() + first;
        return {
            .n_tokens = run.n_rows,
            .key_size = heads.key_size(),
            .value_size = count,
            .queries = reads(heads.queries, first_key),
            .keys = reads(heads.keys, first_key),
            .values = reads(heads.values, first_value),
            .state = workspace.pages.state(run, heads.state) + heads.index(head, 0, first),
            .out = writes(out, first_value),
        };
    }

    HeadRun head(const ScanHeads& heads, Value out) const { return columns(heads, index, 0, heads.value_size(), out); }

    Steps steps(const ScanSteps& time) const {
        return {reads(time.steps, index), floats(time.bias, index), floats(time.rates, index)};
    }
};

// The runs alternate, so that each thread's stretch of tasks has its share of a long one.
void for_each_part(const Workspace& workspace, int n_parts, const auto& body) {
    const std::span<const Run> runs = workspace.batch.runs;
    const int n_runs = static_cast<int>(runs.size());
    workspace.batch.threads.for_each(n_parts * n_runs, [&](int task, int thread) {
        body(Part{workspace, runs[task % n_runs], task / n_runs}, thread);
    });
}

std::vector<float> turned_taps(const op::Convolve& op, const Weights& weights) {
    const float* const taps = op.taps ? weights.floats(op.taps) : op.fixed_taps.data();
    const size_t n_taps = op.n_taps(), width = op.in.width, step = op.taps ? n_taps : 0;
    std::vector<float> turned(n_taps * width);
    for (size_t c = 0; c < width; ++c) {
        for (size_t tap = 0; tap < n_taps; ++tap) turned[tap * width + c] = taps[c * step + tap];
    }
    return turned;
}

std::vector<float> turned_rates(const op::SelectiveScan& op, const Weights& weights) {
    const float* rate = weights.floats(op.time.rates);
    std::vector<float> turned(op.heads.state_floats());
    for (int column = 0; column < op.heads.value_size(); ++column) {
        for (int row = 0; row < op.heads.key_size(); ++row) turned[op.heads.index(0, row, column)] = *rate++;
    }
    return turned;
}

} // namespace

RecurrentRunner::RecurrentRunner(const Graph& graph, const Weights& weights) {
    for (const Op& op : graph.ops) {
        if (const auto* convolve = std::get_if<op::Convolve>(&op)) {
            turned_[convolve->out.id] = turned_taps(*convolve, weights);
        } else if (const auto* scan = std::get_if<op::SelectiveScan>(&op); scan && scan->by_column) {
            turned_[scan->out.id] = turned_rates(*scan, weights);
        }
    }
}

void RecurrentRunner::run(const op::Convolve& op, const Workspace& workspace) const {
    const float* const taps = turned_.at(op.out.id).data();
    const size_t width = op.in.width;
    for_each_part(workspace, divide_up(op.in.width, slice_columns), [&](const Part& part, int) {
        const int first = part.index * slice_columns;
        workspace.kernels.recurrent->convolve({
            .n_tokens = part.run.n_rows,
            .n_channels = std::min(slice_columns, op.in.width - first),
            .n_taps = op.n_taps(),
            .dilation = op.dilation,
            .silu = op.silu,
            .in = part.reads(op.in, first),
            .taps = {taps + first, width},
            .bias = part.floats(op.bias, first),
            .history = {workspace.pages.state(part.run, op.state) + first, width},
            .out = part.writes(op.out, first),
        });
    });
}

void RecurrentRunner::run(const op::SelectiveScan& op, const Workspace& workspace) const {
    const RecurrentKernels& kernels = *workspace.kernels.recurrent;
    if (!op.by_column) {
        return for_each_part(workspace, op.heads.count, [&](const Part& part, int) {
            kernels.scan_head(part.head(op.heads, op.out), part.steps(op.time), *part.floats(op.skips, part.index));
        });
    }
    const float* const rates = turned_.at(op.out.id).data();
    for_each_part(workspace, divide_up(op.out.width, slice_columns), [&](const Part& part, int) {
        const int first = part.index * slice_columns, count = std::min(slice_columns, op.out.width - first);
        kernels.scan_channels(
            part.columns(op.heads, 0, first, count, op.out),
            {part.reads(op.time.steps, first), part.floats(op.time.bias, first), rates + op.heads.index(0, 0, first)},
            part.floats(op.skips, first));
    });
}

void run(const op::DeltaRule& op, const Workspace& workspace) {
    for_each_part(workspace, op.heads.count, [&](const Part& part, int) {
        workspace.kernels.recurrent->delta_rule(part.head(op.heads, op.out), part.steps(op.time),
                                                part.reads(op.strengths, part.index));
    });
}

void run(const op::Wkv6& op, const Workspace& workspace) {
    workspace.scratch.prepare(op.heads.key_size() * sizeof(float), workspace.batch.threads);
    for_each_part(workspace, op.heads.count, [&](const Part& part, int thread) {
        const int first = op.heads.first_key(part.index);
        workspace.kernels.recurrent->wkv6(part.head(op.heads, op.out), part.reads(op.decays, first),
                                          part.floats(op.bonus, first), workspace.scratch.of<float>(thread));
    });
}

void run(const op::Wkv7& op, const Workspace& workspace) {
    workspace.scratch.prepare(4 * op.heads.key_size() * sizeof(float), workspace.batch.threads);
    for_each_part(workspace, op.heads.count, [&](const Part& part, int thread) {
        const int first = op.heads.first_key(part.index);
        workspace.kernels.recurrent->wkv7(
            part.head(op.heads, op.out), part.reads(op.decays, first),
            {part.reads(op.strengths, first), part.floats(op.key_scales, first), part.floats(op.key_shares, first)},
            part.floats(op.bonus, first), part.writes(op.bonus_out, part.index * op.heads.value_size()),
            workspace.scratch.of<float>(thread));
    });
}

} // namespace llama::cpu
