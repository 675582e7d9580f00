#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/backend.h"

namespace llama {

// Which pages hold which sequence's tokens. Copies of a sequence share pages, and a shared page is copied before
// anyone writes to it. Sequence ids must be in range.
class KvCache {
public:
    KvCache(PageStore& store, int n_sequences) : store_(store), sequences_(n_sequences) {}

    int n_sequences() const { return static_cast<int>(sequences_.size()); }
    int length(int seq) const { return sequences_[seq].length; }
    int32_t first_position(int seq) const { return sequences_[seq].first_position; }
    int32_t next_position(int seq) const { return first_position(seq) + length(seq); }
    std::span<const PageId> pages(int seq) const { return sequences_[seq].pages; }

    // Whether two sequences are copies of each other.
    bool same(int a, int b) const { return sequences_[a] == sequences_[b]; }
    // Tokens in all sequences, counting those that copies have in common once.
    int64_t n_held() const;

    // Makes room for one more token, whose position is the next or, in an empty sequence, any. If that throws, the
    // sequence holds what it did.
    void append(int seq, int32_t position);
    void truncate(int seq, int length);
    // Makes `to` a copy of the first `length` tokens of `from`.
    void copy(int from, int to, int length);
    // Empties every sequence, and hands the pages back to the system if `release`.
    void clear(bool release);

private:
    struct Sequence {
        int length = 0;
        int32_t first_position = 0;
        std::vector<PageId> pages;

        bool operator==(const Sequence&) const = default;
    };

    struct Page {
        int users = 0;
        int inherited = 0;      // slots that were copied from a shared page, and are counted there
        mutable int filled = 0; // scratch for n_held
    };

    PageId take_page();
    void drop_page(PageId page);

    PageStore& store_;
    std::vector<Sequence> sequences_;
    std::vector<Page> pages_;
    std::vector<PageId> free_pages_;
};

} // namespace llama
