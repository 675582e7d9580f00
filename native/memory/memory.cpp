#include "memory/memory.h"

#include "base/arithmetic.h"
#include "base/error.h"
#include <algorithm>
#include <ranges>

namespace llama {

Memory::Memory(PageStore& store, const MemoryLayout& layout, int n_sequences) : store_(store), sequences_(n_sequences) {
    for (const Pool pool : all_pools) {
        if (layout.uses(pool)) pools_[pool] = {store, pool};
    }
}

ByPool<std::span<const PageId>> Memory::pages(int seq) const {
    ByPool<std::span<const PageId>> spans;
    for (const Pool pool : all_pools) spans[pool] = sequences_[seq].pages[pool];
    return spans;
}

int Memory::n_shared(int a, int b) const {
    const auto slots = std::views::iota(0, std::min(length(a), length(b)));
    const auto is_shared = [&](int slot) { return sequences_[a].serials[slot] == sequences_[b].serials[slot]; };
    return static_cast<int>(std::ranges::partition_point(slots, is_shared) - slots.begin());
}

// In dictionary order, each sequence adds what it does not share with the one before.
int64_t Memory::n_held() const {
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

void Memory::append(int seq, int32_t position) {
    Sequence& sequence = sequences_[seq];
    make_room(sequence.serials, round_up(length(seq) + 1, page_slots));
    for (const Pool pool : {Pool::full, Pool::window, Pool::state}) {
        if (!pools_[pool]) continue;
        std::vector<PageId>& pages = sequence.pages[pool];
        if (std::ssize(pages) > (pool == Pool::state ? 0 : length(seq) / page_slots)) {
            pools_[pool].make_private(pages.back());
            continue;
        }
        make_room(pages, pages.size() + 1);
        pages.push_back(pools_[pool].take());
        if (pool == Pool::state) store_.zero_page(pool, pages.back());
    }
    if (sequence.serials.empty()) sequence.first_position = position;
    sequence.serials.push_back(next_serial_++);
}

void Memory::truncate(int seq, int length) {
    Sequence& sequence = sequences_[seq];
    if (length > this->length(seq)) return;
    if (is_recurrent() && length > 0 && length < this->length(seq)) {
        fail(Status::unsupported, "the recurrent state of sequence ", seq, " cannot step back");
    }
    sequence.serials.resize(length);
    if (length == 0) sequence.first_position = 0;
    for (const Pool pool : {Pool::full, Pool::window, Pool::state})
        keep_pages(sequence, pool, divide_up(length, page_slots));
}

void Memory::reserve_encoded(int seq, int length) {
    Sequence& sequence = sequences_[seq];
    std::vector<PageId>& pages = sequence.pages[Pool::encoded];
    sequence.n_encoded = 0;
    keep_pages(sequence, Pool::encoded, 0);
    make_room(pages, divide_up(length, page_slots));
    while (std::ssize(pages) * page_slots < length) pages.push_back(pools_[Pool::encoded].take());
    sequence.n_encoded = length;
}

void Memory::copy(int from, int to, int length) {
    if (is_recurrent() && length > 0 && length < this->length(from)) {
        fail(Status::unsupported, "only the whole recurrent state of sequence ", from, " can be copied");
    }
    Sequence twin = sequences_[from];
    for (const Pool pool : all_pools) {
        for (const PageId id : twin.pages[pool]) pools_[pool].share(id);
        keep_pages(sequences_[to], pool, 0);
    }
    sequences_[to] = std::move(twin);
    truncate(to, length);
}

void Memory::clear(bool release) {
    for (int seq = 0; seq < n_sequences(); ++seq) {
        truncate(seq, 0);
        reserve_encoded(seq, 0);
    }
    if (!release) return;
    for (PagePool& pool : pools_) pool.forget();
    store_.release_pages();
}

void Memory::keep_pages(Sequence& sequence, Pool pool, int count) {
    for (std::vector<PageId>& pages = sequence.pages[pool]; std::ssize(pages) > count; pages.pop_back()) {
        pools_[pool].drop(pages.back());
    }
}

} // namespace llama
