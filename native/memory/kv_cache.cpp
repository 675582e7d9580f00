#include "memory/kv_cache.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"

namespace llama {
namespace {

// So that a later push_back cannot throw.
template <class T>
void make_room(std::vector<T>& items, size_t count) {
    if (items.capacity() < count) items.reserve(2 * count);
}

} // namespace

int64_t KvCache::n_held() const {
    for (const Page& page : pages_) page.filled = 0;
    for (const Sequence& sequence : sequences_) {
        int remaining = sequence.length;
        for (const PageId id : sequence.pages) {
            pages_[id].filled = std::max(pages_[id].filled, std::min(remaining, page_slots));
            remaining -= page_slots;
        }
    }
    int64_t held = 0;
    for (const Page& page : pages_) held += std::max(page.filled - page.inherited, 0);
    return held;
}

void KvCache::append(int seq, int32_t position) {
    Sequence& sequence = sequences_[seq];
    const int slot = sequence.length % page_slots;
    if (slot == 0) {
        make_room(sequence.pages, sequence.pages.size() + 1);
        sequence.pages.push_back(take_page());
    } else if (PageId& last = sequence.pages.back(); pages_[last].users > 1) {
        const PageId own = take_page();
        store_.copy_page(last, own);
        pages_[own].inherited = slot;
        drop_page(std::exchange(last, own));
    } else {
        pages_[last].inherited = std::min(pages_[last].inherited, slot);
    }
    if (sequence.length++ == 0) sequence.first_position = position;
}

void KvCache::truncate(int seq, int length) {
    Sequence& sequence = sequences_[seq];
    sequence.length = std::min(sequence.length, length);
    if (sequence.length == 0) sequence.first_position = 0;
    while (std::ssize(sequence.pages) > divide_up(sequence.length, page_slots)) {
        drop_page(sequence.pages.back());
        sequence.pages.pop_back();
    }
}

void KvCache::copy(int from, int to, int length) {
    Sequence twin = sequences_[from];
    for (const PageId id : twin.pages) ++pages_[id].users;
    truncate(to, 0);
    sequences_[to] = std::move(twin);
    truncate(to, length);
}

void KvCache::clear(bool release) {
    for (int seq = 0; seq < n_sequences(); ++seq) truncate(seq, 0);
    if (!release) return;
    pages_.clear();
    free_pages_.clear();
    store_.release_pages();
}

PageId KvCache::take_page() {
    if (free_pages_.empty()) {
        make_room(pages_, pages_.size() + 1);
        make_room(free_pages_, pages_.size() + 1);
        store_.add_page();
        free_pages_.push_back(static_cast<PageId>(pages_.size()));
        pages_.emplace_back();
    }
    const PageId id = free_pages_.back();
    free_pages_.pop_back();
    pages_[id] = {.users = 1};
    return id;
}

void KvCache::drop_page(PageId page) {
    if (--pages_[page].users == 0) free_pages_.push_back(page);
}

} // namespace llama
