#include "quant/feedback/feedback.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "quant/half.h"

namespace llama::feedback {
namespace {

constexpr int inputs_at_once = 256;

std::vector<float> mean_squares(std::span<const Input> inputs, int first_column, int n_columns) {
    std::vector<float> means(n_columns);
    for (const Input& input : inputs) {
        const float share = input.scale * input.scale / static_cast<float>(inputs.size());
        for (int c = 0; c < n_columns; ++c) {
            const float value = bfloat_to_float(input.values[first_column + c]);
            means[c] += share * value * value;
        }
    }
    return means;
}

// What to add to the diagonal. Few inputs show correlations that are only chance, and the fewer they are for the
// number of columns, the less they are trusted. With very few, this leaves plain rounding.
std::vector<float> damping_for(std::vector<float> energies, size_t n_inputs, float plain_share) {
    std::vector<float> sorted = energies;
    std::ranges::sort(sorted);
    const float typical = std::max({sorted[sorted.size() / 2], sorted.back() * 1e-8f, 1e-20f});
    const float doubt = 0.005f + 0.5f * static_cast<float>(energies.size()) / static_cast<float>(n_inputs);
    for (float& energy : energies) energy = doubt * ((energy + typical) / 2) + plain_share * typical;
    return energies;
}

} // namespace

Feedback::Feedback(std::span<const Input> inputs, const Options& options, Workers& workers)
    : columns_(options.n_columns), importance_(options.n_columns),
      matrix_(options.n_columns / strip_width, options.n_columns) {
    const std::vector<float> energies = mean_squares(inputs, options.first_column, size());
    choose_order(energies, options.grouping);
    add_outer_products(inputs, options.first_column, workers);
    factor(damping_for(energies, inputs.size(), options.plain_share), workers);
}

// What matters most goes first, while the most weights are left to make up for it: among blocks, among the strips of
// a block, among the groups of a strip and among the columns of a group.
void Feedback::choose_order(std::span<const float> energies, Grouping grouping) {
    using Rank = std::pair<float, int>;
    std::vector<std::array<Rank, 4>> ranks(size());
    int level = 0;
    for (const int width : {grouping.block, strip_width, grouping.group, 1}) {
        for (int first = 0; first < size(); first += width) {
            const float energy = std::accumulate(&energies[first], &energies[first] + width, 0.0f);
            for (int c = first; c < first + width; ++c) ranks[c][level] = {energy, first};
        }
        ++level;
    }
    std::iota(columns_.begin(), columns_.end(), 0);
    std::ranges::sort(columns_, [&](int a, int b) { return ranks[a] < ranks[b]; });
}

// Fills the squares of 32 by 32 on and above the diagonal.
void Feedback::add_outer_products(std::span<const Input> inputs, int first_column, Workers& workers) {
    const int n_strips = size() / strip_width;
    const float to_mean = 1 / std::sqrt(static_cast<float>(inputs.size()));
    const Strips batch(n_strips, inputs_at_once);
    for (size_t done = 0; done < inputs.size(); done += inputs_at_once) {
        const int count = static_cast<int>(std::min<size_t>(inputs_at_once, inputs.size() - done));
        workers.for_each(count, [&](int k) {
            const uint16_t* const values = inputs[done + k].values + first_column;
            const float scale = inputs[done + k].scale * to_mean;
            for (int s = 0; s < n_strips; ++s) {
                const int* const columns = &columns_[s * strip_width];
                for (int i = 0; i < strip_width; ++i) batch[s][k][i] = scale * bfloat_to_float(values[columns[i]]);
            }
        });
        workers.for_each(n_strips, [&](int s) {
            for (int r = 0; r <= s; ++r) add_products(batch[r], batch[s], count, matrix_[s] + r * strip_width);
        });
    }
}

// Gaussian elimination, 32 rows at a time. It leaves DL' right of the diagonal squares, and the same steps make
// inverse(L) of the identity matrix, in and left of them.
void Feedback::factor(std::span<const float> damping, Workers& workers) {
    const int n_strips = size() / strip_width;
    std::vector<StripRow> multipliers(size()); // [k][i]: how much of row k is added to the i-th of the 32
    for (int s = 0; s < n_strips; ++s) {
        const int top = s * strip_width;
        StripRow* const square = matrix_[s] + top;
        const auto set_multipliers = [&](int k) {
            multipliers[k] = {};
            multipliers[k].add(-1 / importance_[columns_[k]], matrix_[s][k]);
        };
        const auto eliminate = [&](StripRow* rows, int k) {
            for (int i = k + 1; i < strip_width; ++i) rows[i].add(multipliers[top + k][i], rows[k]);
        };

        for (int k = 0; k < top; ++k) set_multipliers(k);
        add_products(multipliers.data(), matrix_[s], top, square);
        for (int k = 0; k < strip_width; ++k) {
            const int column = columns_[top + k];
            importance_[column] = std::max(square[k][k], 0.0f) + damping[column];
            set_multipliers(top + k);
            eliminate(square, k);
        }

        std::fill_n(square, strip_width, StripRow{});
        for (int k = 0; k < strip_width; ++k) square[k][k] = 1;
        workers.for_each(n_strips, [&](int other) {
            const int from = other <= s ? other * strip_width : 0;
            add_products(&multipliers[from], matrix_[other] + from, top - from, matrix_[other] + top);
            for (int k = 0; k < strip_width; ++k) eliminate(matrix_[other] + top, k);
        });
    }
}

} // namespace llama::feedback
