#include "quant/feedback/rounder.h"

#include "quant/encode/codebook.h"
#include "quant/encode/formats.h"
#include "quant/encode/nested.h"

namespace llama::feedback {
namespace {

using namespace encode;

// For formats whose weights are independent levels. Here a lane is a row.
template <class Format>
class LevelRounder final : public Rounder {
public:
    static constexpr int group_size = Format::group_size;

    void begin_block(const MovingBlock& block) override {
        if constexpr (nested) {
            for (int row = 0; row < strip_width; ++row) {
                float values[block_size];
                block.copy_row(row, 0, block_size, values);
                const Line units = NestedBlock<Format>(values, block.importance).rough_units();
                choices_[row][0].scale = units_[row / n_lanes].scale[row % n_lanes] = units.scale;
                choices_[row][0].offset = units_[row / n_lanes].offset[row % n_lanes] = units.offset;
            }
        }
    }

    void begin_group(const MovingBlock& block, int first_column) override {
        const float* const importance = block.importance + first_column;
        const Floats to_shares = inverse(all(*std::max_element(importance, importance + group_size)));
        Groups<group_size> groups{};
        for (int i = 0; i < group_size; ++i) {
            groups.weights[i] = relative_importance(all(importance[i]), to_shares);
            groups.total_weight += groups.weights[i];
        }
        for (int quad = 0; quad < n_quads; ++quad) {
            for (int i = 0; i < group_size; ++i) groups.values[i] = quad_of(block, first_column + i, quad);
            groups.find_extremes();
            fit(groups, first_column / group_size, quad);
        }
    }

    StripRow round(const MovingBlock& block, int column) override {
        StripRow decoded;
        for (int quad = 0; quad < n_quads; ++quad) {
            const Fit& fit = fits_[quad];
            const Floats levels = divide(quad_of(block, column, quad) - fit.offset, fit.scale);
            const Floats values = Format::Grid::nearest(levels) * fit.scale + fit.offset;
            const Ints codes = Format::Grid::code(levels);
            for (int lane = 0; lane < n_lanes; ++lane) {
                const int row = quad * n_lanes + lane;
                decoded[row] = values[lane];
                choices_[row][column / choice_size].codes[column % choice_size] = static_cast<uint8_t>(codes[lane]);
            }
        }
        return decoded;
    }

    void pack(int row, std::byte* out) const override { write_block<Format>(choices_[row], out); }

private:
    static constexpr bool nested = Format::n_groups > 1;
    static constexpr int block_size = Format::Block::size, choice_size = group_size * Format::n_groups;
    static constexpr int n_choices = choices_in_block<Format>, n_quads = strip_width / n_lanes;

    static Floats quad_of(const MovingBlock& block, int column, int quad) {
        return load(block.columns[column]->values + quad * n_lanes);
    }

    void fit(Groups<group_size>& groups, int group, int quad) {
        const typename Format::Finder search{groups};
        Fit& fit = fits_[quad];
        if constexpr (nested) {
            const Units& units = units_[quad];
            groups.largest_offset = units.offset > 0 ? all(infinity) : Floats{};
            const Fit free = search.best_fit(Format::effort);
            fit = best_multiples<Format>(search, search.attempt(free.scale, free.offset), units);
            const Ints scale_codes = Format::Multipliers::code(divide(fit.scale, units.scale));
            const Ints offset_codes = Format::Multipliers::code(divide(fit.offset, units.offset));
            for (int lane = 0; lane < n_lanes; ++lane) {
                auto& choice = choices_[quad * n_lanes + lane][0];
                choice.scale_codes[group] = static_cast<uint8_t>(scale_codes[lane]);
                choice.offset_codes[group] = static_cast<uint8_t>(offset_codes[lane]);
            }
        } else {
            groups.largest_offset = all(infinity);
            fit = search.template best_stored_fit<typename Format::Scale>(Format::effort);
            for (int lane = 0; lane < n_lanes; ++lane) {
                auto& choice = choices_[quad * n_lanes + lane][group];
                choice.scale = fit.scale[lane];
                choice.offset = fit.offset[lane];
            }
        }
    }

    typename Format::Choice choices_[strip_width][n_choices];
    Units units_[n_quads];
    Fit fits_[n_quads]; // of the current group
};

} // namespace

RounderKind rounder_for(Type type) {
    using enum Type;
    switch (type) {
    case q8_0: return RounderKind::of<LevelRounder<Q8_0>>();
    case q4_0: return RounderKind::of<LevelRounder<Q4_0>>();
    case q4_1: return RounderKind::of<LevelRounder<Q4_1>>();
    case q5_0: return RounderKind::of<LevelRounder<Q5_0>>();
    case q5_1: return RounderKind::of<LevelRounder<Q5_1>>();
    case q2_k: return RounderKind::of<LevelRounder<Q2_K>>();
    case q3_k: return RounderKind::of<LevelRounder<Q3_K>>();
    case q4_k: return RounderKind::of<LevelRounder<Q4_K>>();
    case q5_k: return RounderKind::of<LevelRounder<Q5_K>>();
    case q6_k: return RounderKind::of<LevelRounder<Q6_K>>();
    case iq4_nl: return RounderKind::of<LevelRounder<IQ4_NL>>();
    case iq4_xs: return RounderKind::of<LevelRounder<IQ4_XS>>();
    case mxfp4: return RounderKind::of<LevelRounder<MXFP4>>();
    case nvfp4: return RounderKind::of<LevelRounder<NVFP4>>();
    default: return codebook_rounder_for(type);
    }
}

} // namespace llama::feedback
