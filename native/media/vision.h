// What the encoders of images share: from pixels to the rows of patches, and the towers of fixed size.
#pragma once

#include "media/tower.h"

namespace llama::media {

// Some of an image's patches, by their place in its grid, in the order in which a tower takes them.
struct PatchOrder {
    // For towers whose rows grow with its square. Published ones merge 2 or 3 patches a side.
    static constexpr int max_square_side = 4;

    // All of them, square by square, so that those which are merged into one vector are neighbours.
    PatchOrder(Size grid, int square_side);

    std::vector<int32_t> x, y, index;
};

// How a file wants its images prepared.
struct Pixels {
    static constexpr int max_image_size = 8192;

    Pixels(const Builder& builder, Filter usual_filter);

    int patch_width() const { return 3 * patch_size * patch_size; }
    // A row for each patch: its reds, greens and blues, each less its mean and over its deviation.
    Rows patches(ImageView image, const PatchOrder& order) const;
    Colour mean_colour() const;

    int patch_size;
    std::array<float, 3> means, deviations;
    Filter filter;
};

// From the settings under "processor.", where transformers takes `usual_filter`, and 0.5 for means and deviations.
void write_pixels(Checkpoint& checkpoint, Filter usual_filter);

// A tower that takes squares of one size, and has a learned vector for each place in them.
class SquareEncoder : public Encoder {
protected:
    static constexpr int max_tiles_a_side = 32;

    SquareEncoder(const Builder& builder, Filter usual_filter);

    // SigLIP's. The side of the squares that are merged afterwards must divide the grid's.
    const Graph& add_siglip(Builder& builder, int square_side);
    // Starts a tower's stage.
    void embed(Builder& builder, Decoder& decoder, const Weight* positions) const;
    Size image_size() const { return {image_side_, image_side_}; }

    const Pixels pixels_;
    const int image_side_;
    const int grid_side_;
};

} // namespace llama::media
