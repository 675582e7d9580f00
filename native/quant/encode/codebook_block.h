// Fits a block of 256 weights: weight = block scale * Format::unit * (2 * group level + 1) * code.
//
// Each group is first fitted at a few scales around a guess. Those fits predict its error at any scale, which is
// enough to choose the block's. Each group is then fitted again at the levels that the block's scale really offers.
#pragma once

#include "quant/encode/codebook_group.h"
#include "quant/half.h"

namespace llama::codebook {

inline constexpr int block_size = 256;

template <class Format>
struct BlockFit {
    uint16_t scale = 0; // a half
    uint8_t levels[block_size / Format::group_size] = {};
    Octet octets[block_size / 8] = {};
};

template <class Format>
class BlockFitter {
public:
    // Works on values and importance scaled to at most 1, so that no sum overflows or vanishes.
    BlockFitter(const Index<Format::book.width>& index, const float* values, const float* importance) : groups_(index) {
        for (int i = 0; i < block_size; ++i) largest_ = std::max(largest_, std::fabs(values[i]));
        const float most = importance ? *std::max_element(importance, importance + block_size) : 0;
        for (int i = 0; i < block_size; ++i) {
            values_[i] = largest_ > 0 ? values[i] / largest_ : 0;
            importance_[i] = most > 0 ? std::max(importance[i] / most, least_importance) : 1;
        }
        // Only a few entries suit weights that are all of one size, and they lie far from the usual scale.
        const bool flat = std::ranges::all_of(values_, [](float value) { return std::fabs(value) > 0.9f; });
        leading_code_ = flat ? index.flat_code() : Format::leading_code;
    }

    BlockFit<Format> fit() {
        if (largest_ < smallest_half / 2) return {};
        const float step = choose_step();

        BlockFit<Format> block;
        Sums sums;
        for (int g = 0; g < n_groups; ++g) settle(g, step, block, sums);
        block.scale = final_scale(sums);
        return block;
    }

    // For values that move between one group and the next: fixes the block's scale, and leaves the groups open.
    BlockFit<Format> begin() {
        if (largest_ < smallest_half / 2) return {};
        step_ = choose_step();
        return {.scale = float_to_half(scale_of(step_))};
    }

    void fit_moved_group(int g, const float* values, BlockFit<Format>& block) {
        if (block.scale == 0) return;
        for (int i = 0; i < Format::group_size; ++i) values_[g * Format::group_size + i] = values[i] / largest_;
        Sums unused;
        settle(g, step_, block, unused);
    }

private:
    static constexpr int n_groups = block_size / Format::group_size, n_octets = Format::group_size / 8;
    static constexpr float top_level = Format::n_levels - 1;
    static constexpr float smallest_half = 0x1p-24f;
    // Weights that the calibration never met are still fitted, where that costs the others next to nothing.
    static constexpr float least_importance = 1e-6f;

    // As in ErrorCurve, over the whole block, for codes times their groups' multiples.
    struct Sums {
        float cross = 0, energy = 0;
    };

    // A group's scale is an odd multiple of the block's step.
    static Floats multiples(Floats levels) { return 2 * levels + 1; }

    static Floats nearest_levels(Floats multiples) {
        const Floats levels = min(max(multiples / 2, Floats{}), Floats{} + top_level);
        return __builtin_convertvector(__builtin_convertvector(levels, Ints), Floats);
    }

    Fits<n_octets> fit_group(int g, Floats scales) const {
        return groups_.fit(values_ + g * Format::group_size, importance_ + g * Format::group_size, scales);
    }

    // The size of the values that hold a group's energy. Unlike their mean square, it follows a lone outlier.
    float leading_magnitude(int g) const {
        float squares = 0, fourths = 0;
        for (int i = g * Format::group_size; i < (g + 1) * Format::group_size; ++i) {
            const float square = values_[i] * values_[i];
            squares += importance_[i] * square;
            fourths += importance_[i] * square * square;
        }
        return squares > 0 ? std::sqrt(fourths / squares) : 0;
    }

    void survey(int g) {
        constexpr Floats around = {0.8f, 0.94f, 1.1f, 1.3f};
        curves_[g] = fit_group(g, around * (leading_magnitude(g) / leading_code_)).error;
        const Floats scales = max(curves_[g].best_scales(), Floats{});
        ideal_scales_[g] = scales[least_lane(curves_[g].at(scales))];
    }

    float predicted_error(float step) const {
        float sum = 0;
        for (const ErrorCurve& curve : curves_) {
            const Floats errors = curve.at(multiples(nearest_levels(curve.best_scales() / step)) * step);
            sum += std::min({errors[0], errors[1], errors[2], errors[3]});
        }
        return sum;
    }

    // Tries steps around the one that puts the largest group on the top level.
    float best_step() const {
        constexpr int n_trials = 32;
        constexpr float lowest = 0.75f, highest = 1.25f;
        const float natural = *std::ranges::max_element(ideal_scales_) / (2 * top_level + 1);
        float best = natural, least = 0;
        for (int trial = 0; natural > 0 && trial < n_trials; ++trial) {
            const float step = natural * (lowest + (highest - lowest) * trial / n_trials);
            if (const float error = predicted_error(step); error < least) {
                best = step;
                least = error;
            }
        }
        return best;
    }

    float choose_step() {
        for (int g = 0; g < n_groups; ++g) survey(g);
        return storable(best_step());
    }

    float scale_of(float step) const { return step * largest_ / Format::unit; }

    float storable(float step) const {
        const float scale = half_to_float(float_to_half(std::clamp(scale_of(step), smallest_half, half_max)));
        return scale * Format::unit / largest_;
    }

    // Gives a group the best of the four levels around its ideal scale.
    void settle(int g, float step, BlockFit<Format>& block, Sums& sums) const {
        const float below = std::floor((ideal_scales_[g] / step - 1) / 2);
        const Floats levels = std::clamp(below - 1, 0.0f, top_level - 3) + Floats{0, 1, 2, 3};
        const Floats times = multiples(levels);
        const Fits<n_octets> fits = fit_group(g, times * step);
        const int lane = least_lane(fits.error.at(times * step));

        block.levels[g] = static_cast<uint8_t>(levels[lane]);
        for (int o = 0; o < n_octets; ++o) block.octets[g * n_octets + o] = fits.octet(o, lane);
        sums.cross += (fits.error.cross * times)[lane];
        sums.energy += (fits.error.energy * times * times)[lane];
    }

    // A least-squares fit is shorter than what it fits, by its relative error: a fifth at the fewest bits. That bias
    // compounds from layer to layer, but undoing it enlarges the noise. Restoring about half gives the least KL.
    uint16_t final_scale(Sums sums) const {
        constexpr float restored_share = 0.5f, most_lost = 0.3f;
        const float step = sums.cross / sums.energy;
        if (scale_of(step) < smallest_half / 2) return 0;
        float whole = 0;
        for (int i = 0; i < block_size; ++i) whole += importance_[i] * values_[i] * values_[i];
        const float lost = std::clamp(1 - step * sums.cross / whole, 0.0f, most_lost);
        return float_to_half(std::min(scale_of(step) * (1 + restored_share * lost / (1 - lost)), half_max));
    }

    GroupFitter<Format> groups_;
    float largest_ = 0, leading_code_, step_ = 0;
    float values_[block_size], importance_[block_size];
    ErrorCurve curves_[n_groups];
    float ideal_scales_[n_groups];
};

} // namespace llama::codebook
