#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"
#include "runtime/batch.h"

namespace llama {

// The experts that each token chose in each layer that has any, as llama_routes describes them.
struct RouteRecord {
    int n_layers = 0, n_experts = 0, n_used = 0;
    std::vector<int32_t> step_sizes, tokens;
    std::vector<int16_t> experts, early;
    std::vector<int64_t> expert_bytes;
    int64_t other_bytes = 0;
};

// Keeps a record of a context's batches. It goes by the ids of values, which rewriting and splitting a graph keep.
class RouteRecorder {
public:
    static constexpr size_t most_choices = size_t{1} << 28;

    RouteRecorder(const Graph& graph, bool guesses);

    const RouteRecord& record() const { return record_; }
    // Whether it applies each router early, to the input of the one before.
    bool guesses() const { return guesses_; }

    void begin(const Batch& batch);
    void add(const op::Route& op, std::span<const float> experts);
    void guess(const op::MatMul& op, const float* input);
    // `outputs` are the tokens that go on past op::KeepOutputs.
    void finish(const Batch& batch, std::span<const int32_t> outputs);

private:
    // A router's weights as floats. What is absent is zeros.
    struct Gate {
        std::vector<float> matrix, logit_bias, choice_bias;
        float scale;
        bool sigmoid;
    };

    struct Layer {
        Gate gate;
        std::vector<int16_t> experts, early; // of the batch in hand
    };

    static Gate gate_of(const op::MatMul& router, const op::Route& route);
    void keep(std::vector<int16_t> Layer::* rows, std::vector<int16_t>& to, size_t n_tokens,
              std::span<const int32_t> outputs) const;

    const bool guesses_;
    RouteRecord record_;
    std::vector<Layer> layers_;
    std::unordered_map<int, size_t> layer_of_; // by the id of its logits, and of its experts
};

} // namespace llama
