#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "base/thread_pool.h"
#include "graph/ops.h"

namespace llama {

using PageId = int32_t;

// Neighbouring rows of a micro-batch that continue one sequence.
struct Run {
    int first_row;
    int n_rows;
    int first_slot;
    std::span<const PageId> pages; // the whole sequence's, with room for these rows
};

// Is shown each vector that a product takes in, and the expert that it goes to.
using InputObserver = std::function<void(const op::MatMul& op, int expert, const float* input)>;

// The tokens of one replay of a graph: any number of runs, of any lengths.
struct MicroBatch {
    std::span<const int32_t> positions;
    const int32_t* tokens;        // either an id for each row,
    const float* vectors;         // or a hidden state
    std::span<const Run> runs;    // covering all the rows, in order
    std::span<const int> outputs; // the rows whose output is wanted
    float* result;                // room for the graph's result, row after row

    ThreadPool& threads;
    const std::function<void()>& poll; // called between ops; it throws to stop the replay
    InputObserver observe = {};

    int n_rows(Rows rows) const { return static_cast<int>(rows == Rows::tokens ? positions.size() : outputs.size()); }
};

} // namespace llama
