#pragma once

#include <unordered_map>
#include <vector>

#include "backends/cpu/workspace.h"

namespace llama::cpu {

// Runs the two recurrent ops whose weights must first be turned, so that a lane is a column of the input.
class RecurrentRunner {
public:
    RecurrentRunner(const Graph& graph, const Weights& weights);

    void run(const op::Convolve& op, const Workspace& workspace) const;
    void run(const op::SelectiveScan& op, const Workspace& workspace) const;

private:
    std::unordered_map<int, std::vector<float>> turned_; // by the id of the op's `out`
};

void run(const op::DeltaRule& op, const Workspace& workspace);
void run(const op::Wkv6& op, const Workspace& workspace);
void run(const op::Wkv7& op, const Workspace& workspace);

} // namespace llama::cpu
