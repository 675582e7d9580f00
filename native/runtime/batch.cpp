#include "runtime/batch.h"

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace llama {

void check_sequence_id(int32_t seq, int n_sequences) {
    if (seq < 0 || seq >= n_sequences) {
        fail(Status::invalid_argument, "sequence id ", seq, " is out of range: n_seq_max is ", n_sequences);
    }
}

BatchChecker::BatchChecker(const Memory& memory, const Graph& graph, int n_vocab, int n_ctx)
    : memory_(memory), graph_(graph), n_vocab_(n_vocab), n_ctx_(n_ctx),
      has_axes_(std::ranges::any_of(graph.ops, [](const Op& op) {
          const auto* angles = std::get_if<op::RopeAngles>(&op);
          return angles && !angles->axes.empty();
      })) {}

std::span<const int32_t> BatchChecker::check(const Batch& batch, Stage stage) {
    if (batch.n_tokens <= 0) fail(Status::invalid_argument, "the batch has no tokens");
    if (!batch.tokens == !batch.vectors && !batch.has_both) {
        fail(Status::invalid_argument, "a batch takes either tokens or embeddings");
    }

    progress_.clear();
    for (int seq = 0; seq < memory_.n_sequences(); ++seq) {
        progress_.push_back({.next_position = stage == Stage::encoder ? 0 : memory_[seq].next_position()});
    }
    positions_.clear();
    for (int i = 0; i < batch.n_tokens; ++i) {
        check_token(batch, i);
        check_stage(batch, i, stage);
        positions_.push_back(advance(batch, i));
    }
    if (const int last = std::ranges::max(positions_); graph_.max_positions > 0 && last >= graph_.max_positions) {
        fail(Status::context_full, "a sequence would have ", last + 1, " tokens, and the model has positions for ",
             graph_.max_positions);
    }

    const int64_t held = stage == Stage::encoder ? 0 : memory_.n_held();
    if (held + batch.n_tokens > n_ctx_) {
        fail(Status::context_full, "the context is full: it holds ", held, " of ", n_ctx_,
             " tokens, and the batch has ", batch.n_tokens, " more");
    }
    return positions_;
}

void BatchChecker::check_token(const Batch& batch, int i) const {
    const int32_t lowest = batch.media.empty() ? 0 : std::numeric_limits<int32_t>::min();
    if (batch.tokens && (batch.tokens[i] < lowest || batch.tokens[i] == -1 || batch.tokens[i] >= n_vocab_)) {
        fail(Status::invalid_argument, "token id ", batch.tokens[i], " (at index ", i,
             ") is out of range: the vocabulary has ", n_vocab_, " tokens",
             batch.tokens[i] < -1 ? ", and those of media need llama_decode_media" : "");
    }
    if (!batch.sequence_ids) return;
    const int count = batch.n_sequences ? batch.n_sequences[i] : 1;
    if (!batch.sequence_ids[i] || count < 1 || count > memory_.n_sequences()) {
        fail(Status::invalid_argument, "token ", i, " must be in 1 to ", memory_.n_sequences(), " sequences");
    }
    for (const int32_t seq : batch.sequences(i)) check_sequence_id(seq, memory_.n_sequences());
}

void BatchChecker::check_stage(const Batch& batch, int i, Stage stage) const {
    const int32_t seq = batch.sequences(i).front();
    if (stage == Stage::decoder) {
        if (graph_.n_encoder_ops == 0 || memory_[seq].n_encoded > 0) return;
        fail(Status::invalid_argument, "sequence ", seq, " has no input for this model's decoder: encode one first");
    }
    if (batch.sequences(i).size() > 1 || (progress_[seq].last_token >= 0 && progress_[seq].last_token != i - 1)) {
        fail(Status::invalid_argument, "token ", i,
             " cannot be encoded: a sequence's tokens must lie together, and be in no other");
    }
}

int32_t BatchChecker::advance(const Batch& batch, int i) {
    const std::span<const int32_t> sequences = batch.sequences(i);
    const int32_t first = sequences.front();
    const Progress before = progress_[first];

    const int64_t position = batch.positions ? batch.positions[i] : before.next_position;
    if (position < 0 || position >= std::numeric_limits<int32_t>::max()) {
        fail(Status::invalid_argument, "token ", i, " has the impossible position ", position);
    }
    // The patches of an image share a position on the first axis, and the text after it skips past their other axes.
    const bool follows =
        has_axes_ ? position >= before.next_position - batch.has_axes : position == before.next_position;
    if (before.next_position > 0 && !follows) {
        fail(Status::invalid_argument, "token ", i, " has position ", position, ", but sequence ", first,
             " continues at ", before.next_position);
    }
    for (const int32_t other : sequences.subspan(1)) {
        if (progress_[other].last_token == before.last_token &&
            (before.last_token >= 0 || memory_.same(first, other))) {
            continue;
        }
        fail(Status::invalid_argument, "token ", i, " is in sequences ", first, " and ", other,
             ", which are not copies of each other");
    }
    for (const int32_t seq : sequences) progress_[seq] = {position + 1, before.n_added + 1, i};
    return static_cast<int32_t>(position);
}

} // namespace llama
