// Encodes formats whose groups' scales and offsets are themselves quantized.
//
// Each group is first fitted freely. Choosing the block's scale is then the same problem again, with the groups' scales
// for values. Last, each group tries the multiples near its free fit, judged by the error that they really give, and
// the block's scales are fitted again to what the groups chose.
#pragma once

#include "quant/encode/exact.h"

namespace llama::encode {

// What the scale and offset of each lane's group must be multiples of.
struct Units {
    Floats scale, offset;
};

// Tries, for each group, the multiples of the units around the best fit to its levels so far.
template <class Format>
Trial best_multiples(const typename Format::Finder& search, const Trial& from, const Units& units) {
    using Multipliers = Format::Multipliers;
    const Floats multiple = divide(search.refine(from).scale, units.scale);
    Trial best;
    for (const float step : {0.0f, -1.0f, 1.0f}) {
        const Floats scale = Multipliers::nearest(multiple + step) * units.scale;
        if constexpr (Format::has_offset) {
            const Floats wanted = divide(search.offset_for(from, scale), units.offset);
            for (const float side : {-0.5f, 0.5f}) {
                best.improve(search.attempt(scale, Multipliers::nearest(wanted + side) * units.offset));
            }
        } else {
            best.improve(search.attempt(scale));
        }
    }
    return best;
}

template <class Format>
class NestedBlock {
public:
    NestedBlock(const float* values, const float* importance) : values_(values) {
        Floats largest{};
        for (int i = 0; importance && i < 256; i += n_lanes) largest = max(largest, load(importance + i));
        const float largest_importance = largest_of(largest);

        bool reaches_zero = false;
        for (size_t t = 0; t < n_tiles; ++t) {
            const size_t at = t * n_lanes * size;
            gather<Format::has_offset>(tiles_[t], values, importance, {at, at + size, at + 2 * size, at + 3 * size},
                                       largest_importance);
            for (int lane = 0; lane < n_lanes; ++lane) reaches_zero |= tiles_[t].lowest[lane] <= 0;
        }
        offset_sign_ = reaches_zero ? -1 : 1;
        for (auto& tile : tiles_) tile.largest_offset = all(reaches_zero ? 0 : infinity);
    }

    Format::Choice choose(const Effort& effort) const {
        const std::optional<Solution> exact = solve_exactly();
        const Solution solution = exact ? *exact : solve(effort);

        typename Format::Choice choice;
        choice.scale = solution.units.scale;
        choice.offset = solution.units.offset;
        for (int t = 0; t < n_tiles; ++t) {
            const Fit& fit = solution.trials[t];
            const Ints scale_codes = Multipliers::code(divide(fit.scale, all(choice.scale)));
            const Ints offset_codes = Multipliers::code(divide(fit.offset, all(choice.offset)));
            for (int lane = 0; lane < n_lanes; ++lane) {
                choice.scale_codes[t * n_lanes + lane] = static_cast<uint8_t>(scale_codes[lane]);
                choice.offset_codes[t * n_lanes + lane] = static_cast<uint8_t>(offset_codes[lane]);
            }
            uint8_t* codes = choice.codes + t * n_lanes * size;
            search(t).write_codes(fit, {codes, codes + size, codes + 2 * size, codes + 3 * size});
        }
        return choice;
    }

    // For a block whose values will still move before its groups are fitted.
    Line rough_units() const {
        Trial free[n_tiles];
        return fit_freely({4, Format::effort.least_overhang, Format::effort.most_overhang, 0}, free);
    }

private:
    using Multipliers = Format::Multipliers;
    static constexpr int size = Format::group_size, n_groups = Format::n_groups, n_tiles = n_groups / n_lanes;

    struct Solution {
        Line units;
        Trial trials[n_tiles];

        float error() const {
            Floats total{};
            for (const Trial& trial : trials) total += trial.error;
            return sum_of(total);
        }
    };

    Format::Finder search(int tile) const { return {tiles_[tile]}; }

    std::optional<Solution> solve_exactly() const {
        for (int g = 0; g < n_groups; ++g) {
            const Floats range = tiles_[g / n_lanes].highest - tiles_[g / n_lanes].lowest;
            if (!may_be_exact<Format>(values_ + g * size, range[g % n_lanes])) return {};
        }
        const auto exact = ExactSearch<Format>::run(values_);
        if (!exact) return {};
        Solution solution{exact->block, {}};
        for (int g = 0; g < n_groups; ++g) {
            solution.trials[g / n_lanes].scale[g % n_lanes] = exact->groups[g].scale;
            solution.trials[g / n_lanes].offset[g % n_lanes] = exact->groups[g].offset;
        }
        return solution;
    }

    // Returns the units that suit those fits.
    Line fit_freely(const Effort& effort, Trial (&free)[n_tiles]) const {
        Groups<n_groups> scales, offsets;
        for (int t = 0; t < n_tiles; ++t) {
            const Fit fit = search(t).best_fit(effort);
            free[t] = search(t).attempt(fit.scale, fit.offset);
            for (int lane = 0; lane < n_lanes; ++lane) {
                const int g = t * n_lanes + lane;
                scales.values[g] = all(fit.scale[lane]);
                scales.weights[g] = all(free[t].level_squared[lane]);
                if constexpr (Format::has_offset) {
                    offsets.values[g] = all(std::max(fit.offset[lane] * offset_sign_, 0.0f));
                    offsets.weights[g] = all(tiles_[t].total_weight[lane]);
                }
            }
        }
        Line units{best_unit(scales), 0};
        if constexpr (Format::has_offset) units.offset = best_unit(offsets) * offset_sign_;
        return units;
    }

    Solution solve(const Effort& effort) const {
        Trial free[n_tiles];
        const Line units = fit_freely(effort, free);
        Solution best = quantize_groups(free, units);
        for (int i = 0; i < Format::rounds; ++i) {
            const Solution next = quantize_groups(best.trials, refit(best));
            if (!(next.error() < best.error())) break;
            best = next;
        }
        return best;
    }

    // The half whose multiples come nearest to the values, which are the same in every lane. Here lanes are starts.
    static float best_unit(Groups<n_groups>& wanted) {
        wanted.find_extremes();
        const Search<Multipliers, false, n_groups> search{wanted};
        constexpr float end = Multipliers::lowest < 0 ? Multipliers::lowest : Multipliers::highest;
        Fit best;
        for (int i = 0; i < 16; i += n_lanes) {
            const Floats ends = end * (1.02f - (Floats{0, 1, 2, 3} + static_cast<float>(i)) * 0.012f);
            const Fit refined = search.refine(search.attempt(wanted.peak() / ends));
            best.improve(search.attempt(Half::nearest(refined.scale)));
        }
        return best.scale[least_lane(best.error)];
    }

    Solution quantize_groups(const Trial (&from)[n_tiles], Line units) const {
        Solution solution{units, {}};
        for (int t = 0; t < n_tiles; ++t) {
            solution.trials[t] = best_multiples<Format>(search(t), from[t], {all(units.scale), all(units.offset)});
        }
        return solution;
    }

    // The least-squares units for a solution's multiples and levels, solved for as shares to add to each.
    Line refit(const Solution& solution) const {
        double scale_scale = 0, scale_offset = 0, offset_offset = 0, scale_residual = 0, offset_residual = 0;
        for (int t = 0; t < n_tiles; ++t) {
            const Trial& trial = solution.trials[t];
            scale_scale += sum_of(trial.scale * trial.scale * trial.level_squared);
            scale_residual += sum_of(trial.scale * trial.residual_by_level);
            if constexpr (Format::has_offset) {
                scale_offset += sum_of(trial.scale * trial.offset * trial.level);
                offset_offset += sum_of(trial.offset * trial.offset * tiles_[t].total_weight);
                offset_residual += sum_of(trial.offset * trial.residual);
            }
        }
        const double determinant = scale_scale * offset_offset - scale_offset * scale_offset;
        double scale_share = scale_scale > 0 ? scale_residual / scale_scale : 0, offset_share = 0;
        if (determinant > 1e-4 * scale_scale * offset_offset) {
            scale_share = (scale_residual * offset_offset - offset_residual * scale_offset) / determinant;
            offset_share = (offset_residual * scale_scale - scale_residual * scale_offset) / determinant;
        }
        const Floats units = Half::nearest(Floats{static_cast<float>(solution.units.scale * (1 + scale_share)),
                                                  static_cast<float>(solution.units.offset * (1 + offset_share))});
        return {units[0], units[1]};
    }

    const float* values_;
    Groups<size> tiles_[n_tiles];
    float offset_sign_; // All of a block's offsets share it.
};

template <class Format>
void encode_nested(const float* values, const float* importance, std::byte* out, size_t count) {
    for (size_t first = 0; first < count; first += 256, out += sizeof(typename Format::Block)) {
        const NestedBlock<Format> source(values + first, importance ? importance + first : nullptr);
        const auto choice = source.choose(importance ? Format::effort : Format::plain_effort);
        write_block<Format>(&choice, out);
    }
}

} // namespace llama::encode
