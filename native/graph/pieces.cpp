#include "graph/pieces.h"

#include "base/arithmetic.h"

namespace llama {

Cutter::Cutter(const Graph& graph, int max_tokens)
    : max_tokens_(max_tokens), input_width_(graph.input_width), embedding_width_(graph.embedding_width),
      result_width_(graph.result.width) {
    for (const Op& op : graph.ops) {
        if (std::holds_alternative<op::Emit>(op)) break;
        if (std::holds_alternative<op::KeepOutputs>(op)) emits_all_tokens_ = false;
    }
}

std::span<const MicroBatch> Cutter::cut(const MicroBatch& batch) {
    const int n_rows = static_cast<int>(batch.positions.size());
    if (n_rows <= max_tokens_) return {&batch, 1};
    pieces_.clear(), runs_.clear(), outputs_.clear();
    // The pieces point into these, so they must not move.
    runs_.reserve(batch.runs.size() + divide_up(n_rows, max_tokens_));
    outputs_.reserve(batch.outputs.size());
    for (int begin = 0; begin < n_rows; begin += max_tokens_)
        add_piece(batch, begin, std::min(begin + max_tokens_, n_rows));
    return pieces_;
}

void Cutter::add_piece(const MicroBatch& batch, int begin, int end) {
    const size_t n_earlier_runs = runs_.size(), n_earlier_outputs = outputs_.size();
    for (Run run : batch.runs) {
        const int first = std::max(run.first_row, begin);
        run.n_rows = std::min(run.first_row + run.n_rows, end) - first;
        run.first_slot += first - run.first_row;
        run.first_row = first - begin;
        if (run.n_rows > 0) runs_.push_back(run);
    }
    for (const int row : batch.outputs) {
        if (row >= begin && row < end) outputs_.push_back(row - begin);
    }

    MicroBatch& piece = pieces_.emplace_back(batch);
    const auto skip = [](auto*& rows, size_t count) { rows += rows ? count : 0; };
    piece.first_row += begin;
    piece.positions = batch.positions.subspan(begin, end - begin);
    piece.runs = std::span(runs_).subspan(n_earlier_runs);
    piece.outputs = std::span(outputs_).subspan(n_earlier_outputs);
    skip(piece.tokens, begin);
    skip(piece.segments, begin);
    for (const int32_t*& axis : piece.axes) skip(axis, begin);
    skip(piece.vectors, begin * input_width_);
    skip(piece.result, n_earlier_outputs * result_width_);
    skip(piece.embeddings, (emits_all_tokens_ ? begin : n_earlier_outputs) * embedding_width_);
}

} // namespace llama
