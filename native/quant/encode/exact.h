// Finds scales that store a block with no error, as ternary and already quantized weights allow. The search would
// often miss them: their minima are too narrow.
#pragma once

#include <cmath>
#include <optional>
#include <span>
#include <vector>

#include "quant/encode/choice.h"

namespace llama::encode {

// Values on a grid are equal or a step apart. Ordinary weights fail this within a few comparisons.
template <class Format>
bool may_be_exact(const float* group, float range) {
    using Grid = Format::Grid;
    const float step = range * (0.99f * Grid::gap / (Grid::highest - Grid::lowest));
    for (int i = 0; i < Format::group_size; ++i) {
        Ints close{};
        for (int j = 0; j < Format::group_size; j += n_lanes) {
            const Floats distance = abs(load(group + j) - group[i]);
            close |= (distance > 0) & (distance < step);
        }
        if (close[0] | close[1] | close[2] | close[3]) return false;
    }
    return true;
}

struct Line {
    float scale, offset;
};

template <class Format>
struct ExactScales {
    Line block, groups[Format::n_groups];
};

template <class Format>
class ExactSearch {
public:
    static std::optional<ExactScales<Format>> run(const float* block) {
        ExactSearch search;
        for (int g = 0; g < Format::n_groups; ++g) {
            search.lines_[g] = lines_through(block + g * Format::group_size);
            if (search.lines_[g].empty()) return {};
        }
        ExactScales<Format> found;
        if (!search.settle(&Line::scale, found.block) || !search.settle(&Line::offset, found.block)) return {};
        for (int g = 0; g < Format::n_groups; ++g) found.groups[g] = search.lines_[g].front();
        return found;
    }

private:
    using Grid = Format::Grid;
    using Multipliers = Format::Multipliers;

    static bool holds(const float* group, Line line) {
        for (int i = 0; i < Format::group_size; i += n_lanes) {
            const Floats values = load(group + i);
            const Floats levels = Grid::nearest((values - line.offset) * inverse(all(line.scale)));
            const Ints differs = line.scale * levels + line.offset != values;
            if (differs[0] | differs[1] | differs[2] | differs[3]) return false;
        }
        return true;
    }

    // Every way to put a group on the grid, the coarsest first.
    static std::vector<Line> lines_through(const float* group) {
        const auto [lowest, highest] = std::ranges::minmax(std::span(group, Format::group_size));
        if (lowest == 0 && highest == 0) return {Line{}};
        std::vector<Line> lines;
        if constexpr (Format::has_offset) {
            if (lowest == highest) return {{0, lowest}, {lowest, 0}};
            for (float steps = 1; steps <= Grid::highest; ++steps) {
                const auto scale = static_cast<float>((double{highest} - lowest) / steps);
                if (!holds(group, {scale, lowest})) continue;
                for (float i = 0; i + steps <= Grid::highest; ++i) lines.push_back({scale, lowest - i * scale});
            }
        } else {
            const float peak = highest > -lowest ? highest : lowest;
            for (float level = 1; level <= -Grid::lowest; ++level) {
                for (const float scale : {std::fabs(peak) / level, -std::fabs(peak) / level}) {
                    if (holds(group, {scale, 0})) lines.push_back({scale, 0});
                }
            }
        }
        return lines;
    }

    // Finds a storable unit of which each group has a line whose `part` is a multiple, and drops the other lines.
    bool settle(float Line::* part, Line& units) {
        const auto accept = [&](float unit) {
            const auto stray = [&](const Line& line) {
                return Multipliers::nearest(divide(all(line.*part), all(unit)))[0] * unit != line.*part;
            };
            for (const auto& lines : lines_) {
                if (std::ranges::all_of(lines, stray)) return false;
            }
            for (auto& lines : lines_) std::erase_if(lines, stray);
            units.*part = unit;
            return true;
        };
        if (accept(0)) return true;

        const auto needs_unit = [&](const auto& lines) {
            return std::ranges::none_of(lines, [&](const Line& line) { return line.*part == 0; });
        };
        for (const Line line : *std::ranges::find_if(lines_, needs_unit)) {
            for (float multiple = Multipliers::highest; multiple >= Multipliers::lowest; --multiple) {
                if (multiple == 0) continue;
                const float unit = line.*part / multiple;
                if (Format::Scale::nearest(all(unit))[0] == unit && accept(unit)) return true;
            }
        }
        return false;
    }

    std::vector<Line> lines_[Format::n_groups];
};

} // namespace llama::encode
