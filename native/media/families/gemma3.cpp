// Gemma 3: SigLIP on the image made square, with squares of patches averaged. Its vectors all see each other.
#include <cmath>

#include "base/concat.h"
#include "media/vision.h"

namespace llama::media::family_gemma3 {

constexpr Role head_norm{"mm.soft_emb_norm", "head.mm_soft_emb_norm; add 1"};
constexpr Role projection{"mm.input_projection", "head.mm_input_projection_weight"};

// The file has it transposed.
const Weight* projection_matrix(Builder& builder, const Layer& layer) {
    const int n_in = builder.sizes.n_embd, stored = builder.extent(projection, -1, 0);
    const int n_out = stored > 0 ? stored : builder.output_width(projection);
    const Weight& weight = *layer.weight(projection, {n_out, n_in});
    const Rows columns = builder.values_of(weight, n_in);
    Rows rows(n_out, n_in);
    for (int in = 0; in < n_in; ++in) {
        for (int out = 0; out < n_out; ++out) rows[out][in] = columns[in][out];
    }
    return builder.weight_from(std::move(rows), weight.name);
}

class Gemma3 final : public SquareEncoder {
public:
    explicit Gemma3(Builder& builder)
        : SquareEncoder(builder, Filter::bilinear), square_side_(builder.count("projector.scale_factor", 1, 255, 4)),
          tower_(add_siglip(builder, square_side_)), order_({grid_side_, grid_side_}, square_side_),
          head_(builder.stage(builder.sizes.n_embd, [&](Decoder& decoder) {
              const Weight* const matrix = projection_matrix(builder, decoder.outside());
              width = matrix->rows;
              // The language model scales whatever it takes in, and was trained on these as they are.
              decoder.stream = decoder.graph.add_product({.in = decoder.outside().norm(&head_norm, decoder.stream),
                                                          .products = {{{matrix}}},
                                                          .scale = 1 / std::sqrt(static_cast<float>(width))});
          })) {
        marker = "<start_of_image>";
        padding = "\n\n";
    }

    Outline outline(ImageView image, int) const override {
        const int square = square_side_ * square_side_;
        Image scaled = resized(image, image_size(), pixels_.filter);
        const size_t n_bytes = scaled.n_bytes();
        auto encode = [this, square, scaled = std::move(scaled)](Runner& runner) {
            const Rows features = runner.run(tower_, pixels_.patches(scaled, order_), {order_.index});
            return runner.run(head_, averaged(features, square));
        };
        return {marker,
                Part{.n_vectors = usual_rows / square,
                     .source_bytes = n_bytes,
                     .encode = std::move(encode),
                     .lookahead = Lookahead::everywhere},
                "<end_of_image>"};
    }

private:
    const int square_side_;
    const Graph& tower_;
    const PatchOrder order_;
    const Graph& head_;
};

void convert(Checkpoint& checkpoint) {
    checkpoint.assume({{"vision_config.hidden_size", 768},
                       {"vision_config.intermediate_size", 3072},
                       {"vision_config.num_hidden_layers", 12},
                       {"vision_config.num_attention_heads", 12},
                       {"vision_config.image_size", 224},
                       {"vision_config.patch_size", 16},
                       {"vision_config.layer_norm_eps", 1e-6},
                       {"mm_tokens_per_image", 256}});
    if (checkpoint.flag("processor.do_pan_and_scan")) checkpoint.refuse("do_pan_and_scan");
    tower::convert_clip(checkpoint, "vision_tower.");
    write_pixels(checkpoint, Filter::bilinear);
    const int side = checkpoint.count("vision_config.image_size"), n_vectors = checkpoint.count("mm_tokens_per_image");
    const int grid_side = side / checkpoint.count("vision_config.patch_size");
    const int square_side = grid_side / static_cast<int>(std::sqrt(n_vectors));
    if (square_side == 0 || std::pow(static_cast<double>(grid_side) / square_side, 2) != n_vectors)
        checkpoint.refuse(concat(n_vectors, " mm_tokens_per_image for ", grid_side, " patches a side"));
    checkpoint.write("vision.image_size", side);
    checkpoint.write("vision.projector.scale_factor", square_side);
    checkpoint.rename("multi_modal_projector.", "head.");
}

std::vector<EncoderFamily> families() { return {{"gemma3", Modality::image, {"gemma3"}, build<Gemma3>, convert}}; }

} // namespace llama::media::family_gemma3
