// LoRA: low-rank changes to a model's matrices, applied as the model runs.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

#include "base/buffer.h"
#include "gguf/file.h"
#include "graph/graph.h"

namespace llama {

// An adapter's tensors, checked against a model and copied from their file.
class Adapter {
public:
    // A matrix gains scale * up * down. For a table that is looked up, `down` is a table too.
    struct Factors {
        Weight down, up;
        float scale;
    };

    Adapter(const gguf::File& file, const std::string& architecture, const Graph& model);

    // By the name of the matrix. Null if the adapter leaves it alone.
    const Factors* find(const std::string& name) const;
    const std::map<std::string, Factors>& factors() const { return factors_; }

private:
    Buffer data_;
    std::map<std::string, Factors> factors_;
};

struct ScaledAdapter {
    std::shared_ptr<const Adapter> adapter;
    float scale;

    bool operator==(const ScaledAdapter&) const = default;
};

// The graph with ops that add each adapter's changes, in order. The adapters must outlive it.
Graph with_adapters(Graph graph, std::span<const ScaledAdapter> adapters);

} // namespace llama
