// The search for the scale and offset of a group of weights: weight = scale * level + offset.
//
// The weighted squared error is a sawtooth in both, with many shallow minima. One pass over the weights picks their
// levels, and also gives the least-squares line through those levels and its error. So the search takes that one step
// from each of several starts, and a few more from the best. Four groups go at once, one in each lane.
//
// In the types that use this search, which are those without a codebook, only importance weighs the error. Counting
// large values for more, or undoing the way that least squares shrinks weights, did not lower a model's KL divergence
// with them, and with importance the first raised it.
#pragma once

#include <algorithm>
#include <limits>

#include "quant/encode/grids.h"

namespace llama::encode {

inline constexpr float infinity = std::numeric_limits<float>::infinity();

// A start is told by its overhang: how far the group's extreme lies beyond the grid's end, in units of the scale.
struct Effort {
    int starts;
    float least_overhang, most_overhang;
    int refinements;

    // `fraction` is taken modulo 1.
    float overhang(float fraction) const {
        return least_overhang + (most_overhang - least_overhang) * (fraction - static_cast<float>(int(fraction)));
    }
};

template <int size>
struct Groups {
    Floats values[size], weights[size]; // A weight here is what a value's squared error is multiplied by.
    Floats lowest, highest, total_weight;
    Floats largest_offset; // Where offsets share a sign, zero.

    void find_extremes() {
        Floats low = values[0], high = values[0];
        for (const Floats value : values) low = min(low, value), high = max(high, value);
        lowest = low, highest = high;
    }
    Floats peak() const { return highest > -lowest ? highest : lowest; }
};

struct Fit {
    Floats scale{}, offset{}, error = all(infinity);

    // In each lane, takes the other if it is better, and says where it did.
    Ints improve(const Fit& other) {
        const Ints better = other.error < error;
        scale = better ? other.scale : scale;
        offset = better ? other.offset : offset;
        error = better ? other.error : error;
        return better;
    }
};

// A fit, and weighted sums over the levels that it picks and the residuals that they leave.
struct Trial : Fit {
    Floats level{}, level_squared{}, residual{}, residual_by_level{};

    void improve(const Trial& other) {
        const Ints better = Fit::improve(other);
        level = better ? other.level : level;
        level_squared = better ? other.level_squared : level_squared;
        residual = better ? other.residual : residual;
        residual_by_level = better ? other.residual_by_level : residual_by_level;
    }
};

template <class Grid, bool has_offset, int size>
struct Search {
    const Groups<size>& groups;

    Trial attempt(Floats scale, Floats offset = Floats{}) const {
        const Floats to_levels = inverse(scale);
        Floats error{}, levels{}, squares{}, residuals{}, products{};
        for (int i = 0; i < size; ++i) {
            const Floats value = has_offset ? groups.values[i] - offset : groups.values[i];
            const Floats level = Grid::nearest(value * to_levels), residual = value - scale * level;
            const Floats weighted_level = groups.weights[i] * level, weighted_residual = groups.weights[i] * residual;
            error += weighted_residual * residual;
            squares += weighted_level * level;
            products += weighted_level * residual;
            if constexpr (has_offset) levels += weighted_level, residuals += weighted_residual;
        }
        return {{scale, offset, error}, levels, squares, residuals, products};
    }

    // How sharply the error grows as the scale moves, if the levels stay and the offset follows.
    Floats stiffness(const Trial& trial) const {
        if constexpr (!has_offset) return trial.level_squared;
        const Floats spread = trial.level_squared - trial.level * trial.level / groups.total_weight;
        return spread > trial.level_squared * 1e-4f ? spread : Floats{}; // Less is rounding error.
    }

    // The least-squares fit to a trial's levels.
    Fit refine(const Trial& trial) const {
        Floats step = divide(trial.residual_by_level, trial.level_squared), shift{};
        if constexpr (has_offset) {
            const Floats mean = trial.residual / groups.total_weight;
            const Floats free_step = divide(trial.residual_by_level - trial.level * mean, stiffness(trial));
            shift = min(mean - free_step * trial.level / groups.total_weight, groups.largest_offset - trial.offset);
            step = divide(trial.residual_by_level - trial.level * shift, trial.level_squared);
        }
        Floats error = trial.error - step * step * trial.level_squared;
        if constexpr (has_offset) error += shift * (shift * groups.total_weight - 2 * trial.residual);
        return {trial.scale + step, trial.offset + shift, error};
    }

    // The best offset for another scale, if a trial's levels stay.
    Floats offset_for(const Trial& trial, Floats scale) const {
        return trial.offset + (trial.residual + (trial.scale - scale) * trial.level) / groups.total_weight;
    }

    // The first start spans the group exactly. The others spread evenly over the overhangs, however many they are.
    Fit start(int index, const Effort& effort) const {
        const auto n = static_cast<float>(index);
        if constexpr (has_offset) {
            const float below = index ? effort.overhang(0.5f + n * 0.7548777f) : 0;
            const float above = index ? effort.overhang(0.5f + n * 0.5698403f) : 0;
            const Floats lowest = min(groups.lowest, groups.largest_offset);
            const Floats scale = (groups.highest - lowest) * (1 / (Grid::highest + below + above));
            return {scale, min(lowest + below * scale, groups.largest_offset)};
        } else {
            const float overhang = index ? effort.overhang((n - 0.5f) / static_cast<float>(effort.starts - 1)) : 0;
            // A negative scale mirrors the grid, so the peak can go to either end. The longer end is more often best.
            const float end = index % 3 == 2 ? Grid::highest + overhang : Grid::lowest - overhang;
            return {groups.peak() * (1 / end)};
        }
    }

    // The best fit if scale and offset could be any floats.
    Fit best_fit(const Effort& effort) const {
        Fit best;
        for (int i = 0; i < effort.starts; ++i) {
            const Fit from = start(i, effort);
            best.improve(refine(attempt(from.scale, from.offset)));
        }
        for (int i = 0; i < effort.refinements; ++i) best.improve(refine(attempt(best.scale, best.offset)));
        return best;
    }

    // The best fit whose scale and offset are of the given kind.
    template <class Scale>
    Fit best_stored_fit(const Effort& effort) const {
        if constexpr (Scale::coarse) {
            Floats scale = Scale::nearest(groups.peak() / (Grid::highest + effort.most_overhang));
            Fit best{Scale::next(scale)}; // Stays if the errors overflow.
            for (int i = 0; i < effort.starts; ++i, scale = Scale::next(scale)) best.improve(attempt(scale));
            return best;
        } else {
            const Fit best = best_fit(effort);
            const Floats scale = Scale::nearest(best.scale);
            if constexpr (!has_offset) return {scale};
            // The offset is the larger, so it loses more by rounding. The scale makes up for what it can.
            const Trial stored = attempt(scale, Scale::nearest(best.offset));
            return {Scale::nearest(scale + divide(stored.residual_by_level, stored.level_squared)), stored.offset};
        }
    }

    // Writes the codes of the levels nearest to each group's values.
    void write_codes(const Fit& fit, uint8_t* const (&codes)[n_lanes]) const {
        const Floats to_levels = inverse(fit.scale);
        for (int i = 0; i < size; i += 4) {
            Ints four{};
            for (int j = 0; j < 4; ++j) {
                const Floats value = has_offset ? groups.values[i + j] - fit.offset : groups.values[i + j];
                four |= Grid::code(value * to_levels) << 8 * j;
            }
            for (int lane = 0; lane < n_lanes; ++lane) {
                const int32_t bytes = four[lane];
                std::memcpy(codes[lane] + i, &bytes, sizeof bytes);
            }
        }
    }
};

} // namespace llama::encode
