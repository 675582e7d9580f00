// Changes within a sequence. Each claims all the pages that it will write before it writes to any.
#include <algorithm>
#include <limits>

#include "base/error.h"
#include "memory/memory.h"

namespace llama {

void Memory::remove(int seq, int begin, int end) {
    Sequence& sequence = sequences_[seq];
    if (begin >= end) return;
    if (end < sequence.length()) return splice(sequence, begin, sequence, end);
    require_reachable(seq, begin);
    rewind(sequence, begin);
}

void Memory::copy(int from, int begin, int end, int to, int n_kept) {
    require_reachable(from, end);
    Sequence twin = sequences_[from];
    rewind(twin, end);
    Sequence& target = sequences_[to];
    if (n_kept == begin && begin <= twin.n_shared(target)) {
        target = std::move(twin);
        return;
    }
    splice(target, n_kept, twin, begin);
    target.encoded = std::move(twin.encoded);
    target.n_encoded = twin.n_encoded;
}

// Makes `head` its first `n_head` tokens, and then those of `tail` from slot `first` on. The two may be one.
void Memory::splice(Sequence& head, int n_head, const Sequence& tail, int first) {
    const int end = tail.length(), offset = n_head - first, length = end + offset;
    const int first_in_window = std::max(first, tail.recent.first_held);
    const bool windows_join = first_in_window == first && head.recent.first_held <= n_head;

    std::vector<std::byte> bytes(std::max(pools_[Pool::full].slot_bytes(), pools_[Pool::window].slot_bytes()));
    PageList state = tail.recent.state;
    make_room(head.cells, length);
    head.full.claim(pools_[Pool::full], n_head, length);
    head.recent.window.claim(pools_[Pool::window], first_in_window + offset, length);

    const auto move_slots = [&](Pool pool, const PageList& from, PageList& to, int begin) {
        for (int slot = begin; pools_[pool] && slot < end; ++slot) {
            from.read(slot, bytes.data());
            to.write(slot + offset, bytes.data());
        }
    };
    try {
        move_slots(Pool::full, tail.full, head.full, first);
        move_slots(Pool::window, tail.recent.window, head.recent.window, first_in_window);
    } catch (...) {
        rewind(head, n_head);
        throw;
    }
    head.cells.resize(std::max(length, head.length()));
    for (int slot = first; slot < end; ++slot) head.cells[slot + offset] = tail.cells[slot];

    Recent& recent = head.recent;
    recent.state = std::move(state);
    if (!windows_join) {
        recent.first_held = first_in_window + offset;
        recent.first_seen = 0;
    }
    if (recent.first_held > first_needed(recent, length)) recent.first_seen = recent.first_held;
    mark_edited(head, n_head);
    cut(head, length);
}

void Memory::shift(int seq, int begin, int end, const std::function<int64_t(int32_t)>& new_position) {
    if (!can_shift_) fail(Status::unsupported, "this model has a table of positions, so its tokens cannot be shifted");
    Sequence& sequence = sequences_[seq];
    std::vector<Cell>& cells = sequence.cells;
    int first_kept = begin;
    while (first_kept < end && new_position(cells[first_kept].position) < 0) ++first_kept;
    if (first_kept == end) return remove(seq, begin, end);

    const int64_t lowest = new_position(cells[first_kept].position), highest = new_position(cells[end - 1].position);
    if (highest >= std::numeric_limits<int32_t>::max()) {
        fail(Status::invalid_argument, "a token would have the impossible position ", highest);
    }
    if ((begin > 0 && lowest < cells[begin - 1].position) ||
        (end < sequence.length() && highest > cells[end].position)) {
        fail(Status::unsupported, "tokens of sequence ", seq, " cannot move to positions ", lowest, " to ", highest,
             ", past others: remove those first");
    }

    // With every page from `begin` on its own, the removal has none left to ask for.
    Recent& recent = sequence.recent;
    std::vector<std::byte> bytes(std::max(pools_[Pool::full].slot_bytes(), pools_[Pool::window].slot_bytes()));
    const int last_written = first_kept > begin ? sequence.length() : end;
    sequence.full.claim(pools_[Pool::full], begin, last_written);
    recent.window.claim(pools_[Pool::window], std::max(begin, recent.first_held), last_written);
    remove(seq, begin, first_kept);

    const int n_moved = end - first_kept;
    // The last tokens no longer lag for grids of vectors that have been removed before them.
    const bool moves_last = begin + n_moved == sequence.length();
    const int32_t stale_lag = moves_last ? cells[begin].lag - (begin > 0 ? cells[begin - 1].lag : 0) : 0;
    const auto turn = [&](Pool pool, PageList& pages, int first) {
        for (int slot = first; rotation_.applies_to(pool) && slot < begin + n_moved; ++slot) {
            const int32_t position = cells[slot].position;
            const auto distance = static_cast<int32_t>(new_position(position) - position + stale_lag);
            if (distance == 0) continue;
            pages.read(slot, bytes.data());
            rotation_.turn(pool, bytes.data(), distance);
            pages.write(slot, bytes.data());
        }
    };
    try {
        turn(Pool::full, sequence.full, begin);
        turn(Pool::window, recent.window, std::max(begin, recent.first_held));
    } catch (...) {
        rewind(sequence, begin);
        throw;
    }
    for (Cell& cell : std::span(cells).subspan(begin, n_moved)) {
        cell.position = static_cast<int32_t>(new_position(cell.position));
        cell.lag = static_cast<int32_t>(std::clamp<int64_t>(int64_t{cell.lag} - stale_lag, 0, Cell::max_lag));
    }
    mark_edited(sequence, begin);
}

void Memory::restore(int seq, int length, Recent recent) noexcept {
    sequences_[seq].recent = std::move(recent);
    cut(sequences_[seq], length);
}

// From this slot on, the sequence agrees with neither its copies nor its checkpoints.
void Memory::mark_edited(Sequence& sequence, int slot) noexcept {
    for (Cell& cell : std::span(sequence.cells).subspan(slot)) cell.serial = new_serial();
    sequence.draft_start.reset();
    std::erase_if(sequence.checkpoints, [&](const Snapshot& checkpoint) { return checkpoint.length > slot; });
}

} // namespace llama
