#include "media/families/qwen_grid.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "base/concat.h"

namespace llama::media::qwen {

Resolution::Resolution(const Builder& builder, int side, int usual_least)
    : side_(side), least_pixels_(stated(builder, "image_min_pixels", usual_least)),
      most_pixels_(stated(builder, "image_max_pixels", 16384)) {}

double Resolution::stated(const Builder& builder, std::string_view name, int usual_vectors) const {
    return builder.keys.has(builder.key(name)) ? builder.count(name, 1, Hyperparameters::max_length)
                                               : pixels_in(usual_vectors);
}

Size Resolution::grid_for(Size image, int max_vectors) const {
    const int most = max_vectors > 0 ? std::min(max_vectors, utmost) : usual_most;
    const double area = static_cast<double>(image.area()), most_pixels = std::min(most_pixels_, pixels_in(most));
    const auto grid_by = [&](auto extent) {
        return Size{static_cast<int>(extent(image.width)), static_cast<int>(extent(image.height))};
    };
    const double shrinking = std::sqrt(area / most_pixels), growth = std::sqrt(least_pixels_ / area);
    const Size shrunk = grid_by([&](int pixels) { return std::max(std::floor(pixels / shrinking / side_), 1.0); });

    Size grid = grid_by([&](int pixels) { return std::nearbyint(pixels / side_); });
    if (pixels_in(grid.area()) > most_pixels) {
        grid = shrunk;
    } else if (pixels_in(grid.area()) < least_pixels_) {
        grid = grid_by([&](int pixels) { return std::ceil(pixels * growth / side_); });
    }
    // A sliver is squeezed along its length.
    return grid.area() <= most ? grid : Size{std::min(shrunk.width, most), std::min(shrunk.height, most)};
}

void write_resolution(Checkpoint& checkpoint) {
    for (const auto& [bound, edge, usual] :
         {std::tuple{"min_pixels", "shortest_edge", 56 * 56}, {"max_pixels", "longest_edge", 28 * 28 * 1280}}) {
        const std::string setting = concat("processor.", bound);
        checkpoint.alias(setting, concat("processor.size.", edge));
        checkpoint.alias(setting, concat("processor.size.", bound));
        checkpoint.write(concat("vision.image_", bound), checkpoint.has(setting) ? checkpoint.count(setting) : usual);
    }
}

Windows::Windows(Size grid, int square_side, int window_side) : order(grid, square_side) {
    const PatchOrder plain = order;
    const int across = divide_up(grid.width, window_side);
    const auto window_of = [&](int i) { return plain.y[i] / window_side * across + plain.x[i] / window_side; };
    origins.resize(plain.index.size());
    std::iota(origins.begin(), origins.end(), 0);
    std::ranges::stable_sort(origins, {}, window_of);
    lengths.resize(window_of(origins.back()) + 1);
    for (size_t i = 0; i < origins.size(); ++i) {
        order.x[i] = plain.x[origins[i]], order.y[i] = plain.y[origins[i]];
        order.index[i] = plain.index[origins[i]];
        ++lengths[window_of(origins[i])];
    }
}

PositionTable::PositionTable(const Builder& builder, const Layer& outside, int patch_size)
    : side_(builder.count("image_size", patch_size, Pixels::max_image_size) / patch_size),
      rows_(builder.values_of(*outside.weight(role::position_embedding, {builder.sizes.n_embd, side_ * side_}),
                              side_ * side_)) {}

void PositionTable::add_to(std::span<float> out, int x, int y, Size grid) const {
    for (const auto& [row, row_share] : neighbours(y, grid.height)) {
        for (const auto& [column, column_share] : neighbours(x, grid.width)) {
            const std::span<const float> learned = rows_[row * side_ + column];
            for (size_t i = 0; i < out.size(); ++i) out[i] += row_share * column_share * learned[i];
        }
    }
}

std::array<std::pair<int, float>, 2> PositionTable::neighbours(int index, int extent) const {
    const double exact = static_cast<double>(index) * (side_ - 1) / std::max(extent - 1, 1);
    const int before = static_cast<int>(exact);
    const auto beyond = static_cast<float>(exact - before);
    return {{{before, 1 - beyond}, {std::min(before + 1, side_ - 1), beyond}}};
}

} // namespace llama::media::qwen
