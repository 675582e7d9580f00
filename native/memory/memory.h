#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "memory/page_pool.h"

namespace llama {

// Which pages hold which sequence's tokens. Copies of a sequence share pages, and a shared page is copied before
// anyone writes to it. Sequence ids must be in range.
class Memory {
public:
    Memory(PageStore& store, const MemoryLayout& layout, int n_sequences);

    int n_sequences() const { return static_cast<int>(sequences_.size()); }
    int length(int seq) const { return static_cast<int>(sequences_[seq].serials.size()); }
    int32_t first_position(int seq) const { return sequences_[seq].first_position; }
    int32_t next_position(int seq) const { return first_position(seq) + length(seq); }
    int n_encoded(int seq) const { return sequences_[seq].n_encoded; }
    ByPool<std::span<const PageId>> pages(int seq) const;
    bool is_recurrent() const { return static_cast<bool>(pools_[Pool::state]); }

    // How many tokens two sequences have in common through copying. They are always the first ones.
    int n_shared(int a, int b) const;
    bool same(int a, int b) const { return length(a) == length(b) && n_shared(a, b) == length(a); }
    // Tokens in all sequences, counting those that copies have in common once.
    int64_t n_held() const;

    // Makes room for one more token, whose position is the next or, in an empty sequence, any. If that throws, the
    // sequence holds what it did.
    void append(int seq, int32_t position);
    // A recurrent state cannot step back, so there `length` must be all or nothing.
    void truncate(int seq, int length);
    // Replaces what the encoder left for a sequence with room for this many tokens.
    void reserve_encoded(int seq, int length);
    // Makes `to` a copy of the first `length` tokens of `from`.
    void copy(int from, int to, int length);
    // Empties every sequence, and hands the pages back to the system if `release`.
    void clear(bool release);

private:
    struct Sequence {
        int32_t first_position = 0;
        std::vector<uint64_t> serials; // a number for each token that only its copies have too
        ByPool<std::vector<PageId>> pages;
        int n_encoded = 0;
    };

    void keep_pages(Sequence& sequence, Pool pool, int count);

    PageStore& store_;
    std::vector<Sequence> sequences_;
    uint64_t next_serial_ = 0;
    ByPool<PagePool> pools_;
    mutable std::vector<int> order_; // scratch for n_held
};

} // namespace llama
