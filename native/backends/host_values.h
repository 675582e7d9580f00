#pragma once

#include "base/buffer.h"
#include "graph/buffer_plan.h"
#include "graph/micro_batch.h"

namespace llama {

// The rows of one value.
struct ValueRows {
    float* data = nullptr;
    size_t stride = 0;
    int count = 0;

    float* operator[](int row) const { return data + row * stride; }
};

// A graph's values in host memory.
class HostValues {
public:
    HostValues(const Graph& graph, int max_tokens)
        : plan_(plan_buffers(graph, max_tokens)), arena_(plan_.size * sizeof(float), "a micro-batch's activations"),
          result_id_(graph.result.id) {}

    // No rows, at null, for an absent value.
    ValueRows rows(Value value, const MicroBatch& batch) const {
        if (!value) return {};
        const int count = batch.n_rows(value.rows);
        if (value.id == result_id_) return {batch.result, static_cast<size_t>(value.width), count};
        const BufferPlan::Place& place = plan_.places[value.id];
        return {arena_.as<float>() + place.offset, place.stride, count};
    }

    // Call before a product runs.
    void show_inputs(const op::MatMul& op, const MicroBatch& batch) const {
        if (!batch.observe) return;
        const ValueRows in = rows(op.in, batch), experts = rows(op.experts, batch);
        for (int t = 0; t < in.count; ++t) {
            for (int choice = 0; choice < op.choices(); ++choice) {
                batch.observe(op, op.experts ? static_cast<int>(experts[t][choice]) : 0,
                              in[t] + (op.shares_input() ? 0 : choice * op.columns()));
            }
        }
    }

private:
    BufferPlan plan_;
    Buffer arena_;
    int result_id_;
};

} // namespace llama
