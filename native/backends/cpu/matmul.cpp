#include "backends/cpu/matmul.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/tiers.h"

namespace llama::cpu {
namespace {

// How many bytes ahead of itself a lone tile prefetches.
constexpr size_t streaming_distance = 4096;

const Streaming streaming = best_streaming();

size_t input_bytes(InputForm form, size_t columns) {
    switch (form) {
    case InputForm::blocks_32: return columns / 32 * sizeof(Input32);
    case InputForm::blocks_256: return columns / 256 * sizeof(Input256);
    default: return columns * sizeof(float);
    }
}

// A job takes as many slots as keep its inputs in a core's cache while every strip passes over them. Each job expands
// the strips anew, which costs more than reading the inputs from an outer cache does.
int slots_per_job(int n_slots, const FormatKernels& format, size_t columns) {
    constexpr size_t cache_budget = size_t{384} << 10;
    constexpr int whole_tiles = 12;
    const int cached = static_cast<int>(cache_budget / input_bytes(format.input, columns));
    const int most = std::max(cached, format.expand ? 264 : 96);
    return round_up(divide_up(n_slots, divide_up(n_slots, most)), whole_tiles);
}

size_t interleave_scratch(const Matrix& matrix) {
    return matrix.repacked ? 0 : round_up(matrix.strip_bytes(), size_t{64});
}

} // namespace

// One strip of a factor, in the form that suits the number of slots.
class MatMulRunner::OpenStrip {
public:
    OpenStrip(const Factor& factor, const Job& job, int index, std::byte* scratch) : factor_(factor), index_(index) {
        if (!factor.matrix) return;
        const Matrix& matrix = *factor.matrix;
        strip_ = matrix.strip(job.expert, index, scratch);
        tiles_ = &matrix.format.packed;
        if (matrix.repacked) ahead_.from = reinterpret_cast<uintptr_t>(strip_);
        if (matrix.format.expand && std::ssize(job.slots) > matrix.format.expand_above) {
            std::byte* const expanded = scratch + interleave_scratch(matrix);
            matrix.format.expand(strip_, matrix.weight.columns, expanded);
            strip_ = expanded;
            tiles_ = &matrix.format.expanded;
        }
        if (factor.bias)
            bias = factor.bias + static_cast<size_t>(job.expert) * matrix.weight.rows + index * matrix.strip_rows;
    }

    int most_tokens() const { return tiles_ ? tiles_->most_tokens : max_tile_tokens; }

    // Shares out the prefetches over the tiles to come. A lone tile keeps just ahead of itself; several, of which only
    // the first would wait for memory, fetch the next strip between them.
    void plan_lookahead(int n_slots, int n_tiles) {
        if (!ahead_.from) return;
        const Matrix& matrix = *factor_.matrix;
        const bool streams = n_tiles == 1 && tiles_ == &matrix.format.packed;
        if (streams && n_slots <= 2 && !matrix.format.unpacks_slowly && streaming == Streaming::unaided) return;
        ahead_.non_temporal = streams && streaming == Streaming::non_temporal;
        ahead_.from += streams ? streaming_distance : matrix.strip_bytes();
        to_fetch_ = static_cast<uint32_t>(divide_up(matrix.strip_bytes(), static_cast<size_t>(matrix.weight.columns)));
        ahead_.bytes_per_column = divide_up(to_fetch_, static_cast<uint32_t>(n_tiles));
    }

    // Null for an absent factor.
    const float* multiply(std::span<const Slot> slots) {
        if (!tiles_) return nullptr;
        const std::byte* inputs[max_tile_tokens];
        for (size_t t = 0; t < slots.size(); ++t) inputs[t] = factor_.inputs->of(slots[t]);
        const int columns = factor_.matrix->weight.columns;
        ahead_.bytes_per_column = std::min(ahead_.bytes_per_column, to_fetch_);
        tiles_->by_tokens[slots.size()](strip_, inputs, columns, ahead_, sums_);
        ahead_.from += size_t{ahead_.bytes_per_column} * columns;
        to_fetch_ -= ahead_.bytes_per_column;
        if (factor_.addend.data) add_addends(slots);
        return sums_;
    }

    const float* bias = nullptr;

private:
    void add_addends(std::span<const Slot> slots) {
        const int rows = factor_.matrix->weight.rows, strip_rows = factor_.matrix->strip_rows,
                  first = index_ * strip_rows;
        for (float* sums = sums_; const Slot slot : slots) {
            const float* const addends = factor_.addend[slot.token] + slot.choice * rows + first;
            std::transform(addends, addends + std::min(strip_rows, rows - first), sums, sums, std::plus());
            sums += strip_rows;
        }
    }

    const Factor& factor_;
    const int index_;
    const std::byte* strip_ = nullptr;
    const Tiles* tiles_ = nullptr;
    Lookahead ahead_;
    uint32_t to_fetch_ = 0; // bytes for each column
    alignas(64) float sums_[max_tile_tokens * max_strip_rows];
};

void MatMulRunner::run(const op::MatMul& op, const Workspace& workspace) {
    group_by_expert(op, workspace);
    for (Inputs& inputs : inputs_) inputs.ready = false;
    factor_scratch_ = 0;

    jobs_.clear();
    int n_tasks = 0;
    for (const auto& product : op.products) {
        const Factor linear = prepare(product.linear, op, workspace), gate = prepare(product.gate, op, workspace);
        int begin = 0;
        for (int expert = 0; expert < std::ssize(expert_ends_); begin = expert_ends_[expert++]) {
            const int end = expert_ends_[expert];
            if (begin == end) continue;
            const int step = slots_per_job(end - begin, linear.matrix->format, op.columns());
            for (int first = begin; first < end; first += step) {
                const auto slots = std::span(slots_).subspan(first, std::min(step, end - first));
                jobs_.push_back({linear, gate, workspace.rows(product.out), expert, slots, n_tasks});
                n_tasks += linear.matrix->n_strips;
            }
        }
    }

    const ValueRows residual = workspace.rows(op.residual);
    workspace.scratch.prepare(2 * factor_scratch_, workspace.batch.threads);
    workspace.batch.threads.for_each(n_tasks, [&](int task, int thread) {
        const Job& job = *std::prev(std::ranges::upper_bound(jobs_, task, {}, &Job::first_task));
        run_strip(job, task - job.first_task, op, residual, workspace.scratch.of(thread));
    });
}

// A counting sort.
void MatMulRunner::group_by_expert(const op::MatMul& op, const Workspace& workspace) {
    const int n_tokens = workspace.rows(op.in).count;
    const ValueRows chosen = workspace.rows(op.experts);
    const auto for_each_slot = [&](auto visit) {
        for (int token = 0; token < n_tokens; ++token) {
            for (int choice = 0; choice < op.choices(); ++choice) {
                const int expert = op.expert(chosen[token], choice);
                if (expert >= 0) visit(Slot{token, choice}, expert_ends_[expert]);
            }
        }
    };
    expert_ends_.assign(op.products.front().linear.weight->experts, 0);
    slots_.resize(static_cast<size_t>(n_tokens) * op.choices());
    for_each_slot([](Slot, int& count) { ++count; });
    std::exclusive_scan(expert_ends_.begin(), expert_ends_.end(), expert_ends_.begin(), 0);
    for_each_slot([this](Slot slot, int& end) { slots_[end++] = slot; });
}

MatMulRunner::Factor MatMulRunner::prepare(const Linear& linear, const op::MatMul& op, const Workspace& workspace) {
    if (!linear) return {};
    const Matrix& matrix = weights_.matrix(linear.weight);
    factor_scratch_ = std::max(factor_scratch_, interleave_scratch(matrix) + matrix.expanded_bytes());
    return {&matrix, weights_.floats(linear.bias), &inputs_as(matrix.format.input, op, workspace),
            workspace.rows(linear.addend)};
}

const MatMulRunner::Inputs& MatMulRunner::inputs_as(InputForm form, const op::MatMul& op, const Workspace& workspace) {
    Inputs& inputs = inputs_[static_cast<int>(form)];
    if (std::exchange(inputs.ready, true)) return inputs;

    const ValueRows in = workspace.rows(op.in);
    inputs.choice_stride = op.shares_input() ? 0 : input_bytes(form, op.columns());
    if (form == InputForm::floats) {
        inputs.data = reinterpret_cast<const std::byte*>(in.data);
        inputs.token_stride = in.stride * sizeof(float);
        return inputs;
    }

    inputs.token_stride = round_up(input_bytes(form, op.in.width), size_t{64});
    inputs.storage.grow_to(in.count * inputs.token_stride, "quantized activations");
    inputs.data = inputs.storage.data();
    // A wide row goes in pieces, so that the threads share even a single token's.
    constexpr int piece = 4096;
    const int n_pieces = divide_up(op.in.width, piece);
    workspace.for_each_row(in.count * n_pieces, n_pieces > 1 ? 2 * piece : op.in.width, [&](int task, int) {
        const int token = task / n_pieces, first = task % n_pieces * piece,
                  count = std::min(piece, op.in.width - first);
        std::byte* const blocks = inputs.storage.data() + token * inputs.token_stride + input_bytes(form, first);
        if (form == InputForm::blocks_32) {
            weights_.kernels.quantize_32(in[token] + first, count, reinterpret_cast<Input32*>(blocks));
        } else {
            weights_.kernels.quantize_256(in[token] + first, count, reinterpret_cast<Input256*>(blocks));
        }
    });
    return inputs;
}

void MatMulRunner::run_strip(const Job& job, int index, const op::MatMul& op, const ValueRows& residual,
                             std::byte* scratch) const {
    OpenStrip linear(job.linear, job, index, scratch), gate(job.gate, job, index, scratch + factor_scratch_);
    const Matrix& matrix = *job.linear.matrix;
    const int first_row = index * matrix.strip_rows;
    const int n_slots = static_cast<int>(job.slots.size());
    const int n_tiles = divide_up(n_slots, std::min(linear.most_tokens(), gate.most_tokens()));
    linear.plan_lookahead(n_slots, n_tiles);
    gate.plan_lookahead(n_slots, n_tiles);

    Finish tile{};
    tile.n_rows = std::min(matrix.strip_rows, matrix.weight.rows - first_row);
    tile.scale = op.scale;
    tile.activation = op.activation;
    tile.bias = linear.bias;
    tile.gate_bias = gate.bias;
    // Tiles of even size: a last one with few tokens would cost nearly as much as a full one.
    const int least = n_slots / n_tiles, n_larger = n_slots % n_tiles;
    for (int i = 0, done = 0; i < n_tiles; ++i, done += tile.n_tokens) {
        tile.n_tokens = least + (i < n_larger);
        const auto slots = job.slots.subspan(done, tile.n_tokens);
        for (int t = 0; t < tile.n_tokens; ++t) {
            const int column = slots[t].choice * matrix.weight.rows + first_row;
            tile.outs[t] = job.out[slots[t].token] + column;
            tile.residuals[t] = op.residual ? residual[slots[t].token] + column : nullptr;
            // A large batch's rows have left the cache, and can come back while the tile is multiplied.
            for (int row = 0; n_tiles > 1 && row < tile.n_rows; row += 16) {
                __builtin_prefetch(tile.outs[t] + row, 1);
                if (op.residual) __builtin_prefetch(tile.residuals[t] + row);
            }
        }
        tile.sums = linear.multiply(slots);
        tile.gates = gate.multiply(slots);
        weights_.kernels.finish(tile);
    }
}

} // namespace llama::cpu
