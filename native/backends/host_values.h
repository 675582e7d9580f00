#pragma once

#include <chrono>

#include "base/buffer.h"
#include "graph/buffer_plan.h"
#include "graph/profile.h"

namespace llama {

// The rows of one value.
struct ValueRows {
    float* data = nullptr;
    size_t stride = 0;
    int count = 0;

    float* operator[](int row) const { return data + row * stride; }
};

// A graph's values in host memory, during one replay at a time.
class HostValues {
public:
    HostValues(const Graph& graph, int max_tokens)
        : graph_(graph), plan_(plan_buffers(graph, max_tokens)),
          arena_(plan_.size * sizeof(float), "a micro-batch's activations") {}

    // Calls execute(op) for each of the batch's ops that computes something.
    void replay(const MicroBatch& batch, const auto& execute) {
        result_ = batch.result;
        n_rows_ = batch.n_first_rows();
        for (const Op& op : batch.ops_of(graph_)) {
            batch.poll();
            const auto start = batch.profile ? Clock::now() : Clock::time_point();
            std::visit(
                [&]<class Specific>(const Specific& specific) {
                    if constexpr (only_moves<Specific>) {
                        move_rows(specific, batch);
                    } else {
                        if constexpr (std::is_same_v<Specific, op::MatMul>) show_inputs(specific, batch);
                        execute(specific);
                        if constexpr (std::is_same_v<Specific, op::Route>) show_routes(specific, batch);
                    }
                },
                op);
            if (batch.profile) record(op, batch, Clock::now() - start);
            if (n_rows_ == 0) return;
        }
    }

    // No rows, at null, for an absent value.
    ValueRows rows(Value value) const {
        if (!value) return {};
        if (value.id == graph_.result.id) {
            return {result_ + value.first_column, static_cast<size_t>(graph_.result.width), n_rows_};
        }
        const BufferPlan::Place& place = plan_.places[value.id];
        return {arena_.as<float>() + place.offset + value.first_column, place.stride, n_rows_};
    }

private:
    using Clock = std::chrono::steady_clock;

    template <class T>
    static constexpr bool only_moves = std::is_same_v<T, op::KeepOutputs> || std::is_same_v<T, op::Emit> ||
                                       std::is_same_v<T, op::Send> || std::is_same_v<T, op::Receive>;

    void record(const Op& op, const MicroBatch& batch, std::chrono::duration<double> taken) const {
        std::vector<bool> used;
        if (const auto* const matmul = std::get_if<op::MatMul>(&op)) {
            used.resize(matmul->products.front().linear.weight->experts);
            const ValueRows experts = rows(matmul->experts);
            for (int t = 0; t < n_rows_; ++t) {
                for (int choice = 0; choice < matmul->choices(); ++choice)
                    used[matmul->expert(experts[t], choice)] = true;
            }
        }
        const auto n_matrices = static_cast<int>(std::ranges::count(used, true));
        batch.profile->add(op, graph_.memory, batch, n_rows_, n_matrices, taken.count());
    }

    void move_rows(const op::KeepOutputs& op, const MicroBatch& batch) {
        n_rows_ = static_cast<int>(batch.outputs.size());
        for (const Value value : op.live) {
            const ValueRows all = rows(value);
            for (int t = 0; t < n_rows_; ++t) {
                if (batch.outputs[t] != t) std::copy_n(all[batch.outputs[t]], value.width, all[t]);
            }
        }
    }

    void move_rows(const op::Emit& op, const MicroBatch& batch) {
        const ValueRows in = rows(op.in);
        const size_t width = op.in.width;
        for (int t = 0; batch.embeddings && t < in.count; ++t) std::copy_n(in[t], width, batch.embeddings + t * width);
        if (!batch.result) n_rows_ = 0;
    }

    void move_rows(const op::Send& op, const MicroBatch& batch) const {
        const ValueRows in = rows(op.in);
        const size_t width = op.in.width;
        for (int t = 0; t < in.count; ++t) std::copy_n(in[t], width, op.rows + (batch.first_row + t) * width);
    }

    void move_rows(const op::Receive& op, const MicroBatch& batch) const {
        const ValueRows out = rows(op.out);
        const size_t width = op.out.width;
        for (int t = 0; t < out.count; ++t) std::copy_n(op.rows + (batch.first_row + t) * width, width, out[t]);
    }

    void show_inputs(const op::MatMul& op, const MicroBatch& batch) const {
        if (!batch.observe) return;
        const ValueRows in = rows(op.in), experts = rows(op.experts);
        for (int t = 0; t < in.count; ++t) batch.show_inputs(op, in[t], experts[t]);
    }

    void show_routes(const op::Route& op, const MicroBatch& batch) const {
        if (!batch.observe_routes) return;
        const ValueRows experts = rows(op.experts);
        for (int t = 0; t < experts.count; ++t) batch.observe_routes(op, {experts[t], experts[t] + op.experts.width});
    }

    const Graph& graph_;
    BufferPlan plan_;
    Buffer arena_;
    float* result_ = nullptr;
    int n_rows_ = 0;
};

} // namespace llama
