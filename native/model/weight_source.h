#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "gguf/file.h"
#include "graph/weight.h"
#include "model/roles.h"

namespace llama {

// A role in one layer of one model.
struct TensorSpec {
    enum class Part { weight, bias };

    TensorSpec(const Role& role, Part part, const Hyperparameters& sizes, int layer);

    std::string name;
    std::string checkpoint_name;
    int n_dims = 0;
    std::array<int, 3> shape{1, 1, 1};
    QuantRole quant_role;
    Transform transform;
    int group_rows = 0; // for Transform::pair_rotary
    bool optional = false;
};

// Where an architecture gets its tensors as it builds a graph.
class WeightSource {
public:
    virtual ~WeightSource() = default;
    // Null only for an optional tensor that is absent.
    virtual const Weight* find(const TensorSpec& spec) = 0;
};

// A file's tensors, each checked against what the architecture expects of it.
class FileWeights final : public WeightSource {
public:
    explicit FileWeights(const gguf::File& file) : file_(file) {}

    // Once every tensor has been found, this changes nothing, and threads may share it.
    const Weight* find(const TensorSpec& spec) override;
    // A tensor that nothing asked for stands for a feature that would be silently ignored.
    void require_all_used() const;
    void require_finite() const;

private:
    const gguf::File& file_;
    std::map<std::string, Weight> found_;
};

// Grants every request and notes it, which lists an architecture's tensors without a file.
class LayoutRecorder final : public WeightSource {
public:
    const Weight* find(const TensorSpec& spec) override;

    std::vector<TensorSpec> specs;

private:
    std::deque<Weight> stand_ins_;
};

} // namespace llama
