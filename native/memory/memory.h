#pragma once

#include <functional>
#include <span>
#include <vector>

#include "memory/key_rotation.h"
#include "memory/sequence.h"

namespace llama {

struct MemoryOptions {
    static constexpr int max_checkpoints = 1024;

    int n_sequences = 1;
    int n_checkpoints = 8;      // of each sequence
    bool whole_windows = false; // keep what no query can see any more
};

// Which pages hold which sequence's tokens, for every kind of layer. Sequence ids and slots must be in range. A call
// that throws leaves the sequences as they were, unless a GPU fails during an edit: that one then ends before the edit.
class Memory {
public:
    // The store and the graph must outlive it.
    Memory(PageStore& store, const Graph& graph, const MemoryOptions& options);
    Memory(const Memory&) = delete;
    Memory& operator=(const Memory&) = delete;

    int n_sequences() const { return static_cast<int>(sequences_.size()); }
    const Sequence& operator[](int seq) const { return sequences_[seq]; }
    PagePool& pool(Pool which) { return pools_[which]; }
    const PagePool& pool(Pool which) const { return pools_[which]; }
    bool is_recurrent() const { return static_cast<bool>(pools_[Pool::state]); }
    // Whether `b` is a copy of `a`, so that the two can take the same tokens.
    bool same(int a, int b) const;
    // Tokens in all sequences, or all but one, counting those that copies have in common once.
    int64_t n_held(int except = -1) const;
    int64_t n_held_by(std::span<const int32_t> seqs) const;

    // ---- Growing (memory.cpp)

    // Makes room for a run's rows, which come after the sequence's end and any earlier runs of the micro-batch.
    void reserve(int seq, const Run& run);
    // Once every run has its room.
    void show_pages(int seq, Run& run) const;
    // Adds tokens whose slots have been reserved and written. With no lags, they lag as the sequence does.
    void commit(int seq, std::span<const int32_t> positions, std::span<const int32_t> lags = {}) noexcept;
    // Replaces what the encoder left for a sequence with room for this many tokens.
    void reserve_encoded(int seq, int length);
    uint64_t new_serial() { return next_serial_++; }
    void replace(int seq, Sequence sequence) noexcept;
    // Empties every sequence, and hands the pages back to the system if `release`.
    void clear(bool release);

    // ---- Stepping back (checkpoints.cpp)

    // The greatest length, up to `limit`, that a sequence can return to exactly.
    int reachable(int seq, int limit) const { return latest_point(sequences_[seq], limit).length; }
    void require_reachable(int seq, int length) const;
    // Whether a sequence that was left with `recent` at `own_length` can go on from `length`.
    bool can_resume(const Recent& recent, int own_length, int length) const;
    void checkpoint(int seq);
    // Between these, a sequence can return to where it was at the first, and takes no automatic checkpoints.
    void begin_draft(int seq);
    void end_draft(int seq) noexcept { sequences_[seq].draft_start.reset(); }

    // The runtime calls this before a micro-batch that is more than one step of each sequence,
    void before_run(int seq, int n_rows);
    // this after any,
    void after_run(int seq) noexcept { thin_checkpoints(sequences_[seq]); }
    // this after a batch that gave a sequence several tokens,
    void after_prompt(int seq);
    // and this if a failure has left a recurrent state half updated. It returns to the latest checkpoint.
    void fall_back(int seq) noexcept;

    // ---- Editing (editing.cpp)

    // Removes slots [begin, end). Later tokens move down, and keep their positions. If there are none, `begin` must
    // be reachable.
    void remove(int seq, int begin, int end);
    // Makes `to` its own first `n_kept` tokens, and then slots [begin, end) of `from`.
    void copy(int from, int begin, int end, int to, int n_kept);
    bool can_shift() const { return can_shift_; }
    // Gives slots [begin, end) new positions, which must leave them in order. Negative ones remove their tokens.
    void shift(int seq, int begin, int end, const std::function<int64_t(int32_t)>& new_position);
    // Takes a sequence back to a length, at which it was left with `recent`.
    void restore(int seq, int length, Recent recent) noexcept;

private:
    struct Point {
        int length = 0;
        const Recent* recent = nullptr;
    };

    int64_t count_listed() const;
    int first_needed(const Recent& recent, int length) const;
    void slide_window(Recent& recent, int length) const noexcept;
    Point latest_point(const Sequence& sequence, int limit) const;
    void rewind(Sequence& sequence, int limit) const;
    void cut(Sequence& sequence, int length) const noexcept;
    void add_checkpoint(Sequence& sequence, Snapshot::Reason reason) const;
    void thin_checkpoints(Sequence& sequence) const noexcept;
    void splice(Sequence& head, int n_head, const Sequence& tail, int first);
    void mark_edited(Sequence& sequence, int slot) noexcept;

    PageStore& store_;
    const int window_; // the longest
    const bool slides_;
    const bool can_shift_;
    const int n_checkpoints_;
    KeyRotation rotation_;
    ByPool<PagePool> pools_; // before the sequences, which give their pages back as they go
    std::vector<Sequence> sequences_;
    uint64_t next_serial_ = 0;
    mutable std::vector<const Sequence*> order_; // the sequences for count_listed
};

} // namespace llama
