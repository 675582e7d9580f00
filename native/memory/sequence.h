// What is remembered of one sequence. These are plain values, whose copies share pages.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "memory/page_list.h"

namespace llama {

// The token in a slot. Slots have no gaps, and their positions never fall.
struct Cell {
    static constexpr int32_t max_lag = 1 << 30; // Only a crafted state comes near it.

    uint64_t serial; // only copies have it too, and only while they agree in this slot and all before it
    int32_t position;
    int32_t lag = 0; // how far RoPE takes the next token to be behind its position, after grids of vectors
};

// What later tokens push out or overwrite, and so what stands in the way of stepping back.
struct Recent {
    PageList window;
    int first_held = 0; // the window's pages hold the slots from this one on
    int first_seen = 0; // a removal left queries without the slots before this one, so they do not look for them
    PageList state;
};

// A checkpoint: a point that the sequence can return to.
struct Snapshot {
    // Why it was taken, in the order in which checkpoints are given up. The values are those of saved states.
    enum class Reason : uint32_t { guard, automatic, requested };

    int length;
    Reason reason;
    Recent recent;
};

struct Sequence {
    std::vector<Cell> cells;
    PageList full;
    Recent recent;
    std::vector<Snapshot> checkpoints;   // by rising length
    std::optional<Snapshot> draft_start; // where tokens that may be taken back begin; any cut ends it
    PageList encoded;
    int n_encoded = 0;

    int length() const { return static_cast<int>(cells.size()); }
    int32_t next_position() const { return cells.empty() ? 0 : cells.back().position + 1; }
    int32_t lag() const { return cells.empty() ? 0 : cells.back().lag; }
    // The first slot whose position is at least this, or the length.
    int slot_at(int32_t position) const;
    // How many tokens two sequences have in common through copying. They are always the first ones.
    int n_shared(const Sequence& other) const;
};

} // namespace llama
