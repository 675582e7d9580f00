#pragma once

#include <unordered_map>
#include <vector>

#include "backends/cpu/workspace.h"

namespace llama::cpu {

// Runs the two ops that touch the KV cache.
class AttentionRunner {
public:
    void run(const op::RopeStore& op, const Workspace& workspace);
    void run(const op::Attention& op, const Workspace& workspace);

private:
    // Part of a run, for one key head. It counts tokens when storing, and queries, token by token, when attending.
    struct Block {
        const Run* run;
        int head;
        int begin, end;
        int first_task = 0;
    };

    struct Pass;

    const float* biases_for(const op::Attention::DistanceBias& bias, const Weights& weights);

    std::vector<Block> blocks_;
    Buffer partials_;
    ThreadScratch expanded_; // a quantized segment, as halves
    std::unordered_map<const Weight*, std::vector<float>> biases_;
};

} // namespace llama::cpu
