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

std::span<const int32_t> BatchChecker::check(const Batch& batch) {
    if (batch.n_tokens <= 0) fail(Status::invalid_argument, "the batch has no tokens");
    if (!batch.tokens == !batch.vectors) fail(Status::invalid_argument, "a batch takes either tokens or embeddings");

    progress_.clear();
    for (int seq = 0; seq < cache_.n_sequences(); ++seq) {
        progress_.push_back({cache_.length(seq), cache_.next_position(seq), -1});
    }
    positions_.clear();
    for (int i = 0; i < batch.n_tokens; ++i) {
        check_token(batch, i);
        positions_.push_back(advance(batch, i));
    }

    const int64_t held = cache_.n_held();
    if (held + batch.n_tokens > n_ctx_) {
        fail(Status::context_full, "the context is full: it holds ", held, " of ", n_ctx_,
             " tokens, and the batch has ", batch.n_tokens, " more");
    }
    return positions_;
}

void BatchChecker::check_token(const Batch& batch, int i) const {
    if (batch.tokens && (batch.tokens[i] < 0 || batch.tokens[i] >= n_vocab_)) {
        fail(Status::invalid_argument, "token id ", batch.tokens[i], " (at index ", i,
             ") is out of range: the vocabulary has ", n_vocab_, " tokens");
    }
    if (!batch.sequence_ids) return;
    const int count = batch.n_sequences ? batch.n_sequences[i] : 1;
    if (!batch.sequence_ids[i] || count < 1 || count > cache_.n_sequences()) {
        fail(Status::invalid_argument, "token ", i, " must be in 1 to ", cache_.n_sequences(), " sequences");
    }
    for (const int32_t seq : batch.sequences(i)) check_sequence_id(seq, cache_.n_sequences());
}

int32_t BatchChecker::advance(const Batch& batch, int i) {
    const std::span<const int32_t> sequences = batch.sequences(i);
    const int32_t first = sequences.front();
    const Progress before = progress_[first];

    const int64_t position = batch.positions ? batch.positions[i] : before.next_position;
    if (position < 0 || position >= std::numeric_limits<int32_t>::max()) {
        fail(Status::invalid_argument, "token ", i, " has the impossible position ", position);
    }
    if (before.length > 0 && position != before.next_position) {
        fail(Status::invalid_argument, "token ", i, " has position ", position, ", but sequence ", first,
             " continues at ", before.next_position);
    }
    for (const int32_t other : sequences.subspan(1)) {
        if (progress_[other].last_token == before.last_token && (before.last_token >= 0 || cache_.same(first, other))) {
            continue;
        }
        fail(Status::invalid_argument, "token ", i, " is in sequences ", first, " and ", other,
             ", which are not copies of each other");
    }
    for (const int32_t seq : sequences) progress_[seq] = {before.length + 1, position + 1, i};
    return static_cast<int32_t>(position);
}

} // namespace llama
