#include "memory/sequence.h"

#include <algorithm>
#include <ranges>

namespace llama {

int Sequence::slot_at(int32_t position) const {
    return static_cast<int>(std::ranges::lower_bound(cells, position, {}, &Cell::position) - cells.begin());
}

int Sequence::n_shared(const Sequence& other) const {
    const auto slots = std::views::iota(0, std::min(length(), other.length()));
    const auto is_shared = [&](int slot) { return cells[slot].serial == other.cells[slot].serial; };
    return static_cast<int>(std::ranges::partition_point(slots, is_shared) - slots.begin());
}

} // namespace llama
