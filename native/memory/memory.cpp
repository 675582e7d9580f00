#include "memory/memory.h"

#include <algorithm>

namespace llama {

Memory::Memory(PageStore& store, const Graph& graph, const MemoryOptions& options)
    : store_(store), window_(graph.memory.longest_window()),
      slides_(graph.memory.uses(Pool::window) && !options.whole_windows), can_shift_(graph.max_positions == 0),
      n_checkpoints_(options.n_checkpoints), rotation_(graph), sequences_(options.n_sequences) {
    for (const Pool pool : all_pools) pools_[pool] = {store, pool, graph.memory.slot_bytes(pool)};
}

bool Memory::same(int a, int b) const {
    const Sequence &first = sequences_[a], &second = sequences_[b];
    return first.length() == second.length() && first.n_shared(second) == first.length() &&
           (second.n_encoded == 0 || first.encoded == second.encoded);
}

int64_t Memory::n_held(int except) const {
    order_.clear();
    for (int seq = 0; seq < n_sequences(); ++seq) {
        if (seq != except && sequences_[seq].length() > 0) order_.push_back(&sequences_[seq]);
    }
    return count_listed();
}

int64_t Memory::n_held_by(std::span<const int32_t> seqs) const {
    order_.clear();
    for (const int32_t seq : seqs) order_.push_back(&sequences_[seq]);
    return count_listed();
}

// In dictionary order, each sequence adds what it does not share with the one before.
int64_t Memory::count_listed() const {
    std::ranges::sort(order_, [](const Sequence* a, const Sequence* b) {
        const int slot = a->n_shared(*b);
        if (slot == a->length() || slot == b->length()) return a->length() < b->length();
        return a->cells[slot].serial < b->cells[slot].serial;
    });
    int64_t held = 0;
    for (size_t i = 0; i < order_.size(); ++i) {
        held += order_[i]->length() - (i > 0 ? order_[i]->n_shared(*order_[i - 1]) : 0);
    }
    return held;
}

void Memory::reserve(int seq, const Run& run) {
    Sequence& sequence = sequences_[seq];
    Recent& recent = sequence.recent;
    const int end = run.first_slot + run.n_rows;
    slide_window(recent, sequence.length());
    make_room(sequence.cells, end);
    sequence.full.claim(pools_[Pool::full], run.first_slot, end);
    recent.window.claim(pools_[Pool::window], run.first_slot, end);
    recent.state.claim(pools_[Pool::state], 0, 1);
    if (is_recurrent() && run.first_slot == 0) store_.zero_page(Pool::state, recent.state.ids().front());
}

void Memory::show_pages(int seq, Run& run) const {
    const Sequence& sequence = sequences_[seq];
    run.pages[Pool::full] = sequence.full.ids();
    run.pages[Pool::window] = sequence.recent.window.ids();
    run.pages[Pool::state] = sequence.recent.state.ids();
    run.pages[Pool::encoded] = sequence.encoded.ids();
    run.n_encoded = sequence.n_encoded;
    run.first_seen = sequence.recent.first_seen;
}

void Memory::commit(int seq, std::span<const int32_t> positions, std::span<const int32_t> lags) noexcept {
    Sequence& sequence = sequences_[seq];
    for (size_t i = 0; i < positions.size(); ++i)
        sequence.cells.push_back(
            {new_serial(), positions[i], lags.empty() ? sequence.lag() : std::min(lags[i], Cell::max_lag)});
}

void Memory::reserve_encoded(int seq, int length) {
    Sequence& sequence = sequences_[seq];
    sequence.n_encoded = 0;
    sequence.encoded.keep(0, 0);
    sequence.encoded.claim(pools_[Pool::encoded], 0, length);
    sequence.n_encoded = length;
}

void Memory::replace(int seq, Sequence sequence) noexcept {
    thin_checkpoints(sequences_[seq] = std::move(sequence));
    end_draft(seq);
}

void Memory::clear(bool release) {
    for (Sequence& sequence : sequences_) sequence = {};
    if (!release) return;
    for (PagePool& pool : pools_) pool.forget();
    store_.release_pages();
}

// The first slot of the window that the token after `length` others sees.
int Memory::first_needed(const Recent& recent, int length) const {
    return std::max(length - std::max(window_ - 1, 0), recent.first_seen);
}

// A page's worth more than the window stays, so that a few tokens can always be taken back.
void Memory::slide_window(Recent& recent, int length) const noexcept {
    const int first = (first_needed(recent, length) / page_slots - 1) * page_slots;
    if (slides_ && first > recent.first_held) recent.window.keep(recent.first_held = first, length);
}

} // namespace llama
