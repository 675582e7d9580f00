#pragma once

#include <array>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "gguf/file.h"
#include "graph/weight.h"
#include "model/roles.h"

namespace llama {

// Columns, rows and experts, as far as a tensor has them. A fourth extent counts as experts too.
using Shape = std::vector<int64_t>;

// A role in one layer of one model.
struct TensorSpec {
    enum class Part { weight, bias };

    TensorSpec(const Role& role, Part part, int layer, const Shape& extents);
    static std::string name_of(const Role& role, Part part, int layer);

    Role role;
    Part part;
    int layer;
    std::string name;
    int n_dims;
    std::array<int, 4> shape{1, 1, 1, 1};
    QuantRole quant_role;
    std::string steps; // that follow each of the role's recipes
    bool optional = false;
};

// Where an architecture gets its tensors as it builds a graph.
class WeightSource {
public:
    virtual ~WeightSource() = default;
    // Null only for an optional tensor that is absent.
    virtual const Weight* find(const TensorSpec& spec) = 0;
    // The values of a small tensor that shapes the graph itself. Empty if they are absent or unknown.
    virtual std::span<const float> constants(const TensorSpec& spec) {
        find(spec);
        return {};
    }
    // Tells which of several forms a file takes. With no file it is false, so conversion takes the other branch.
    virtual bool has(const std::string&) const { return false; }
    // Lets a file hold tensors that start so, and have no use.
    virtual void ignore(const std::string&) {}
};

// A file's tensors, each checked against what the architecture expects of it. Once one whole graph has been built,
// no call changes anything, and threads may share it.
class FileWeights final : public WeightSource {
public:
    explicit FileWeights(const gguf::File& file) : file_(file) {}

    const Weight* find(const TensorSpec& spec) override;
    std::span<const float> constants(const TensorSpec& spec) override;
    bool has(const std::string& name) const override { return file_.find_tensor(name); }
    void ignore(const std::string& prefix) override;

    // A tensor that nothing asked for stands for a feature that would be silently ignored.
    void require_all_used() const;
    void require_finite() const;

private:
    const gguf::File& file_;
    std::map<std::string, Weight> found_;
    std::map<std::string, std::vector<float>> constants_;
    std::set<std::string> ignored_;
};

// Grants every request and notes it, which lists an architecture's tensors without loading any.
class LayoutRecorder final : public WeightSource {
public:
    explicit LayoutRecorder(const gguf::File& file) : file_(file) {}

    const Weight* find(const TensorSpec& spec) override;
    bool has(const std::string& name) const override { return file_.find_tensor(name); }

    std::vector<TensorSpec> specs;

private:
    const gguf::File& file_;
    std::map<std::string, Weight> stand_ins_;
};

// The text with the layer's number for each '#'.
std::string in_layer(std::string_view pattern, int layer);

} // namespace llama
