// What passes between a format's description, the search and the format's packer.
#pragma once

#include <cstddef>

#include "quant/encode/search.h"

namespace llama::encode {

// A format derives from one of these two, and adds its `Block`, its efforts and a function to `pack` a Choice.

// weight = scale * level + offset, for each group by itself.
template <class Levels, int size, bool with_offset = false, class ScaleKind = Half>
struct Flat {
    using Grid = Levels;
    using Scale = ScaleKind;
    using Multipliers = Integers<1, 1>;
    static constexpr int group_size = size, n_groups = 1;
    static constexpr bool has_offset = with_offset;
    using Finder = Search<Grid, has_offset, group_size>;

    struct Choice {
        float scale, offset;
        uint8_t codes[size];
    };
};

// In a block of 256, each group's scale and offset are small whole multiples of the block's two halves. Such a
// format also says for how many `rounds` those are fitted again.
template <class Levels, int size, class Multiples, bool with_offset = false>
struct Nested : Flat<Levels, size, with_offset> {
    using Multipliers = Multiples;
    static constexpr int n_groups = 256 / size;

    struct Choice {
        float scale, offset;
        uint8_t scale_codes[n_groups], offset_codes[n_groups];
        uint8_t codes[256];
    };
};

// The largest magnitude that a format holds whatever its sign and its neighbours.
template <class Format>
inline constexpr float limit_of =
    Format::Scale::largest * Format::Multipliers::highest * (Format::has_offset ? 1 : Format::Grid::highest);

// One, or one for each group where a flat format's block has several.
template <class Format>
inline constexpr size_t choices_in_block = Format::Block::size / (Format::group_size * Format::n_groups);

template <class Format>
void write_block(const typename Format::Choice* choices, std::byte* out) {
    constexpr size_t n_choices = choices_in_block<Format>;
    typename Format::Block block{};
    if constexpr (n_choices == 1) {
        Format::pack(*choices, block);
    } else {
        for (size_t g = 0; g < n_choices; ++g) Format::pack(choices[g], g, block);
    }
    std::memcpy(out, &block, sizeof block);
}

// Importance as a share of the block's largest, so that sums cannot overflow. The floor keeps a value of no importance
// as near as costs nothing, and makes a block of such values a plain one.
inline Floats relative_importance(Floats importance, Floats inverse_of_largest) {
    return importance * inverse_of_largest + 1e-8f;
}

// Fills in groups from the values at four positions. `importance` may be null. If the groups are parts of one block,
// `largest_importance` is that block's; otherwise it is zero.
template <bool has_offset, int size>
void gather(Groups<size>& groups, const float* values, const float* importance, const size_t (&at)[n_lanes],
            float largest_importance = 0) {
    transpose({values + at[0], values + at[1], values + at[2], values + at[3]}, size, groups.values);
    groups.find_extremes();
    groups.largest_offset = all(infinity);

    if (importance) {
        const float* rows[] = {importance + at[0], importance + at[1], importance + at[2], importance + at[3]};
        transpose(rows, size, groups.weights);
        Floats largest = all(largest_importance);
        for (const Floats weight : groups.weights) largest = max(largest, weight);
        const Floats scale = inverse(largest);
        for (Floats& weight : groups.weights) weight = relative_importance(weight, scale);
    } else {
        std::ranges::fill(groups.weights, all(1));
    }
    if constexpr (has_offset) {
        groups.total_weight = Floats{};
        for (const Floats weight : groups.weights) groups.total_weight += weight;
    }
}

} // namespace llama::encode
