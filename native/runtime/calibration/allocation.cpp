#include "runtime/calibration/allocation.h"

#include <algorithm>
#include <optional>

#include "base/arithmetic.h"

namespace llama {
namespace {

constexpr uint64_t most_cells = 1 << 14;

using Picks = std::vector<size_t>;

// The best there is if every option took a whole number of cells. Sizes are rounded up, so it fits.
Picks pick_by_cells(std::span<const TypeOptions> tensors, uint64_t spare) {
    const uint64_t cell = spare / most_cells + 1, n_cells = spare / cell;
    const auto cells_of = [&](const TypeOptions& options, size_t i) {
        return divide_up(options[i].bytes - options[0].bytes, cell);
    };

    std::vector<double> least(n_cells + 1); // the loss of the tensors so far, by the cells that they may take
    std::vector<std::vector<uint8_t>> best;
    for (const TypeOptions& options : tensors) {
        std::vector<double> next(n_cells + 1);
        best.emplace_back(n_cells + 1);
        for (size_t i = 0; i < options.size(); ++i) {
            const uint64_t taken = cells_of(options, i);
            for (uint64_t room = taken; room <= n_cells; ++room) {
                const double loss = least[room - taken] + options[i].loss;
                if (i > 0 && !(loss < next[room])) continue;
                next[room] = loss;
                best.back()[room] = static_cast<uint8_t>(i);
            }
        }
        least = std::move(next);
    }

    Picks picks(tensors.size());
    for (uint64_t t = tensors.size(), room = n_cells; t-- > 0;) {
        picks[t] = best[t][room];
        room -= cells_of(tensors[t], picks[t]);
    }
    return picks;
}

// Makes the change that gains most for each byte, of those that fit. False if there is none.
bool improve(std::span<const TypeOptions> tensors, uint64_t spare, Picks& picks) {
    for (size_t t = 0; t < tensors.size(); ++t) spare -= tensors[t][picks[t]].bytes - tensors[t][0].bytes;
    std::optional<std::pair<size_t, size_t>> change;
    double best_gain = 0;
    for (size_t t = 0; t < tensors.size(); ++t) {
        const TypeOption& now = tensors[t][picks[t]];
        for (size_t i = picks[t] + 1; i < tensors[t].size(); ++i) {
            const uint64_t cost = tensors[t][i].bytes - now.bytes;
            const double gain = (now.loss - tensors[t][i].loss) / static_cast<double>(cost + 1);
            if (cost <= spare && gain > best_gain) change = {t, i}, best_gain = gain;
        }
    }
    if (change) picks[change->first] = change->second;
    return change.has_value();
}

} // namespace

std::vector<Type> allocate(std::span<const TypeOptions> tensors, uint64_t spare) {
    uint64_t usable = 0;
    for (const TypeOptions& options : tensors) usable += options.back().bytes - options[0].bytes;
    spare = std::min(spare, usable);

    Picks picks = pick_by_cells(tensors, spare);
    while (improve(tensors, spare, picks)) continue;

    std::vector<Type> types;
    for (size_t t = 0; t < tensors.size(); ++t) types.push_back(tensors[t][picks[t]].type);
    return types;
}

} // namespace llama
