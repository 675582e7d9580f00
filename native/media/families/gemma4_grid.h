// What Gemma 4's two encoders share. An image keeps its shape, and is scaled to fill a budget of vectors.
#pragma once

#include "media/vision.h"

namespace llama::media::gemma4 {

inline constexpr Role projection{"mm.input_projection", "head.embedding_projection", QuantRole::other};

class GridEncoder : public Encoder {
public:
    Outline outline(ImageView image, int max_vectors) const final;

protected:
    explicit GridEncoder(Builder& builder);

    // The image's sides are whole squares, each of which becomes a vector.
    virtual Rows encode(Runner& runner, ImageView image) const = 0;

    Size patches_in(ImageView image) const {
        return {image.size.width / pixels_.patch_size, image.size.height / pixels_.patch_size};
    }
    // Adds the learned vector of each row's column (axis 0) or line (1). A stage has positions for only one of them.
    void add_position(Decoder& decoder, int axis);
    // Ends the last stage.
    void add_projection(Decoder& decoder) const;

    Pixels pixels_;
    int square_side_; // in patches
    const int usual_budget_;

private:
    const Lookahead lookahead_;
    const int n_positions_;
    std::array<Weight, 2> positions_;
};

// The settings that GridEncoder reads. `n_positions` names the length of the tables of positions.
void write_grid(Checkpoint& checkpoint, std::string_view n_positions);

} // namespace llama::media::gemma4
