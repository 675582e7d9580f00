#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "memory/memory.h"

namespace llama {

namespace media {
class Media;
}

struct MediaPlace {
    const media::Media* media;
    int32_t seq;
    int32_t position; // of its first token
};

// A caller's batch, as llama_batch describes it. Nothing in it is trusted until BatchChecker has passed it.
struct Batch {
    int n_tokens = 0;
    const int32_t* tokens = nullptr;
    const float* vectors = nullptr;
    const int32_t* positions = nullptr;
    const int32_t* n_sequences = nullptr;
    const int32_t* const* sequence_ids = nullptr;
    const int8_t* wanted = nullptr;
    bool has_axes = false;                  // `positions` has n_tokens for each axis of a multi-section RoPE
    bool has_both = false;                  // tokens and vectors, as a draft head takes
    std::span<const MediaPlace> media = {}; // whose vectors may be among the tokens

    std::span<const int32_t> sequences(int i) const {
        static constexpr int32_t first_sequence[] = {0};
        if (!sequence_ids) return first_sequence;
        return {sequence_ids[i], static_cast<size_t>(n_sequences ? n_sequences[i] : 1)};
    }

    bool wants_output(int i) const { return wanted ? wanted[i] != 0 : i == n_tokens - 1; }
};

void check_sequence_id(int32_t seq, int n_sequences);

// Finds whatever is wrong with a batch before any of it runs.
class BatchChecker {
public:
    BatchChecker(const Memory& memory, const Graph& graph, int n_vocab, int n_ctx);

    // Whether the model's RoPE has sections, so that a token has a position on each of several axes.
    bool has_axes() const { return has_axes_; }

    // Returns each token's position, until the next call.
    std::span<const int32_t> check(const Batch& batch, Stage stage);
    // How many tokens that batch gives a sequence.
    int n_added(int seq) const { return progress_[seq].n_added; }

private:
    // A sequence as it will be after the tokens seen so far.
    struct Progress {
        int64_t next_position = 0; // 0: it is empty, and may start anywhere
        int n_added = 0;
        int last_token = -1; // in the batch
    };

    void check_token(const Batch& batch, int i) const;
    int32_t advance(const Batch& batch, int i);
    void check_stage(const Batch& batch, int i, Stage stage) const;

    const Memory& memory_;
    const Graph& graph_;
    int n_vocab_;
    int n_ctx_;
    bool has_axes_;
    std::vector<Progress> progress_;
    std::vector<int32_t> positions_;
};

} // namespace llama
