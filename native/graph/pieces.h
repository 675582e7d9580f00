// Cuts a segment of a prompt into the micro-batches that an executor has scratch memory for.
#pragma once

#include <vector>

#include "graph/micro_batch.h"

namespace llama {

class Cutter {
public:
    Cutter(const Graph& graph, int max_tokens);

    // The pieces last until the next call. A batch that is short enough is its own.
    std::span<const MicroBatch> cut(const MicroBatch& batch);

private:
    void add_piece(const MicroBatch& batch, int begin, int end);

    const int max_tokens_;
    const size_t input_width_, embedding_width_, result_width_;
    bool emits_all_tokens_ = true;
    std::vector<MicroBatch> pieces_;
    std::vector<Run> runs_;
    std::vector<int> outputs_;
};

} // namespace llama
