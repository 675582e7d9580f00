#include "memory/kv_cache.h"

#include <algorithm>
#include <ranges>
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

int KvCache::n_shared(int a, int b) const {
    const auto slots = std::views::iota(0, std::min(length(a), length(b)));
    const auto is_shared = [&](int slot) { return sequences_[a].serials[slot] == sequences_[b].serials[slot]; };
    return static_cast<int>(std::ranges::partition_point(slots, is_shared) - slots.begin());
}

// In dictionary order, each sequence adds what it does not share with the one before.
int64_t KvCache::n_held() const {
    order_.clear();
    for (int seq = 0; seq < n_sequences(); ++seq) {
        if (length(seq) > 0) order_.push_back(seq);
    }
    std::ranges::sort(order_, [this](int a, int b) {
        const int slot = n_shared(a, b);
        if (slot == length(a) || slot == length(b)) return length(a) < length(b);
        return sequences_[a].serials[slot] < sequences_[b].serials[slot];
    });
    int64_t held = 0;
    for (size_t i = 0; i < order_.size(); ++i)
        held += length(order_[i]) - (i > 0 ? n_shared(order_[i - 1], order_[i]) : 0);
    return held;
}

void KvCache::append(int seq, int32_t position) {
    Sequence& sequence = sequences_[seq];
    make_room(sequence.serials, round_up(length(seq) + 1, page_slots));
    if (length(seq) % page_slots == 0) {
        make_room(sequence.pages, sequence.pages.size() + 1);
        sequence.pages.push_back(take_page());
    } else if (PageId& last = sequence.pages.back(); page_users_[last] > 1) {
        const PageId own = take_page();
        store_.copy_page(last, own);
        drop_page(std::exchange(last, own));
    }
    if (sequence.serials.empty()) sequence.first_position = position;
    sequence.serials.push_back(next_serial_++);
}

void KvCache::truncate(int seq, int length) {
    Sequence& sequence = sequences_[seq];
    if (length >= this->length(seq)) return;
    sequence.serials.resize(length);
    if (length == 0) sequence.first_position = 0;
    while (std::ssize(sequence.pages) > divide_up(length, page_slots)) {
        drop_page(sequence.pages.back());
        sequence.pages.pop_back();
    }
}

void KvCache::copy(int from, int to, int length) {
    Sequence twin = sequences_[from];
    for (const PageId id : twin.pages) ++page_users_[id];
    truncate(to, 0);
    sequences_[to] = std::move(twin);
    truncate(to, length);
}

void KvCache::clear(bool release) {
    for (int seq = 0; seq < n_sequences(); ++seq) truncate(seq, 0);
    if (!release) return;
    page_users_.clear();
    free_pages_.clear();
    store_.release_pages();
}

PageId KvCache::take_page() {
    if (free_pages_.empty()) {
        make_room(page_users_, page_users_.size() + 1);
        make_room(free_pages_, page_users_.size() + 1);
        store_.add_page();
        free_pages_.push_back(static_cast<PageId>(page_users_.size()));
        page_users_.push_back(0);
    }
    const PageId id = free_pages_.back();
    free_pages_.pop_back();
    page_users_[id] = 1;
    return id;
}

void KvCache::drop_page(PageId page) {
    if (--page_users_[page] == 0) free_pages_.push_back(page);
}

} // namespace llama
