// How Qwen's towers lay an image out: how many vectors it gets, and the order and places of its patches.
#pragma once

#include "media/vision.h"

namespace llama::media::qwen {

inline constexpr float rope_base = 10000;
inline constexpr int usual_window = 112; // pixels

// How many vectors an image gets. Each stands for a square of pixels.
class Resolution {
public:
    // The time grows with the square of the count, and the models allow 16,384. So more than this must be asked for.
    static constexpr int usual_most = 1280, utmost = 1 << 16;

    // Most files state no bounds, and get those of the published checkpoints.
    Resolution(const Builder& builder, int side, int usual_least);

    // The nearest grid of vectors, if that is within the bounds. Otherwise the image is scaled to the bound.
    Size grid_for(Size image, int max_vectors) const;

private:
    double pixels_in(int64_t n_vectors) const { return static_cast<double>(n_vectors) * side_ * side_; }
    double stated(const Builder& builder, std::string_view name, int usual_vectors) const;

    const double side_;
    const double least_pixels_, most_pixels_;
};

// The bounds that Resolution reads.
void write_resolution(Checkpoint& checkpoint);

// An image's patches, window by window, and square by square within each. Windows at the edges may be smaller.
struct Windows {
    Windows(Size grid, int square_side, int window_side);

    PatchOrder order;
    std::vector<int> origins; // where each patch would be without windows
    std::vector<int> lengths;
};

// A square of learned vectors, stretched bilinearly so that its corners lie on the image's.
class PositionTable {
public:
    PositionTable(const Builder& builder, const Layer& outside, int patch_size);

    void add_to(std::span<float> out, int x, int y, Size grid) const;

private:
    std::array<std::pair<int, float>, 2> neighbours(int index, int extent) const;

    const int side_;
    const Rows rows_;
};

} // namespace llama::media::qwen
