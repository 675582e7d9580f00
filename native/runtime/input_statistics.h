#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace llama {

// The squares of what each of a graph's matrices is multiplied by, summed over tokens for each expert and column.
class InputStatistics {
public:
    struct Entry {
        const Weight* weight;
        std::vector<double> sums;    // [expert][column]
        std::vector<int64_t> counts; // [expert]
    };

    explicit InputStatistics(const Graph& graph);

    void add(const op::MatMul& op, int expert, const float* input);
    const std::vector<Entry>& entries() const { return entries_; }

private:
    std::vector<Entry> entries_;
    std::unordered_map<const Weight*, size_t> indices_;
};

} // namespace llama
