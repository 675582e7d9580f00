#pragma once

#include <vector>

#include "backends/cpu/weights.h"
#include "backends/cpu/workspace.h"

namespace llama::cpu {

// Runs op::MatMul. All of an op's products, for all its experts, are one parallel loop over strips.
class MatMulRunner {
public:
    explicit MatMulRunner(const Weights& weights) : weights_(weights) {}

    void run(const op::MatMul& op, const Workspace& workspace);

private:
    // One vector to multiply: a token, and which of its chosen experts this is.
    struct Slot {
        int token;
        int choice;
    };

    // The op's input vectors in one form.
    struct Inputs {
        bool ready = false;
        const std::byte* data = nullptr;
        size_t token_stride = 0;
        size_t choice_stride = 0;
        Buffer storage = {};

        const std::byte* of(Slot slot) const { return data + slot.token * token_stride + slot.choice * choice_stride; }
    };

    // A Linear, ready to use. The matrix is null for an absent one.
    struct Factor {
        const Matrix* matrix = nullptr;
        const float* bias = nullptr;
        const Inputs* inputs = nullptr;
        ValueRows addend = {};
    };

    // One product, for one expert and some of the slots that chose it. Its tasks are its strips.
    struct Job {
        Factor linear, gate;
        ValueRows out;
        int expert;
        std::span<const Slot> slots;
        int first_task;
    };

    class OpenStrip;

    void group_by_expert(const op::MatMul& op, const Workspace& workspace);
    Factor prepare(const Linear& linear, const op::MatMul& op, const Workspace& workspace);
    const Inputs& inputs_as(InputForm form, const op::MatMul& op, const Workspace& workspace);
    void run_strip(const Job& job, int index, const op::MatMul& op, const ValueRows& residual,
                   std::byte* scratch) const;

    const Weights& weights_;
    Inputs inputs_[3]; // by InputForm
    std::vector<Slot> slots_;
    std::vector<int> expert_ends_; // in slots_
    std::vector<Job> jobs_;
    size_t factor_scratch_ = 0;
};

} // namespace llama::cpu
