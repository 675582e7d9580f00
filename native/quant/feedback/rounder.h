#pragma once

#include <memory>

#include "quant/feedback/feedback.h"
#include "quant/type.h"

namespace llama::feedback {

// One block of each of 32 rows, whose values move as the errors of others are passed on to them.
struct MovingBlock {
    const StripRow* columns[256];
    const float* importance;

    void copy_row(int row, int first, int count, float* out) const {
        for (int c = 0; c < count; ++c) out[c] = (*columns[first + c])[row];
    }
};

// Encodes such a block a column at a time, fixing each scale as late as its format allows.
class Rounder {
public:
    virtual ~Rounder() = default;

    virtual void begin_block(const MovingBlock& block) = 0;
    // Groups come in any order, and so do the columns of each.
    virtual void begin_group(const MovingBlock& block, int first_column) = 0;
    // Returns what the column will decode to.
    virtual StripRow round(const MovingBlock& block, int column) = 0;
    virtual void pack(int row, std::byte* out) const = 0;
};

struct RounderKind {
    int group_size = 0;
    std::unique_ptr<Rounder> (*make)() = nullptr;

    template <class Specific>
    static RounderKind of() {
        return {Specific::group_size, []() -> std::unique_ptr<Rounder> { return std::make_unique<Specific>(); }};
    }
};

// `make` is null for floats, and for the binary and ternary types, which are for weights that were trained as such.
RounderKind rounder_for(Type type);

} // namespace llama::feedback
