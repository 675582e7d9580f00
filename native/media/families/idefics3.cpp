// Idefics3 and SmolVLM: SigLIP on each tile of the image and then on the whole, with squares of patches joined.
#include "base/arithmetic.h"
#include "base/concat.h"
#include "media/vision.h"

namespace llama::media::family_idefics3 {

constexpr Role projection{"mm.model.fc", "connector.modality_projection.proj", QuantRole::other};
constexpr int max_longest_side = 4096;

// The longer side becomes `longest`, and the other keeps its proportion, through `round`.
Size with_longest(Size size, int longest, auto round) {
    const double ratio = static_cast<double>(size.width) / size.height;
    const auto other = [&](double exact) { return std::max(round(static_cast<int>(exact)), 1); };
    return size.width >= size.height ? Size{longest, other(longest / ratio)} : Size{other(longest * ratio), longest};
}

class Idefics3 final : public SquareEncoder {
public:
    explicit Idefics3(Builder& builder)
        : SquareEncoder(builder, Filter::lanczos), square_side_(builder.count("projector.scale_factor", 1, 16, 2)),
          longest_(builder.count("preproc_image_size", 0, std::min(max_longest_side, max_tiles_a_side * image_side_),
                                 4 * image_side_)),
          splits_(builder.keys.flag(builder.key("llama_engine.splits"), true)),
          tower_(add_siglip(builder, square_side_)), order_({grid_side_, grid_side_}, square_side_),
          head_(builder.stage(builder.sizes.n_embd * square(), [&](Decoder& decoder) {
              width = builder.output_width(projection);
              decoder.stream = decoder.outside().project(projection, decoder.stream, width);
          })) {
        marker = "<image>";
    }

    Outline outline(ImageView image, int max_vectors) const override {
        int longest = std::max(longest_, image_side_);
        while (max_vectors > 0 && longest > image_side_ && n_vectors(tiled_size(image.size, longest)) > max_vectors)
            longest = round_up(longest, image_side_) - image_side_;
        const Image scaled = resized(image, scaled_size(image.size, longest), pixels_.filter);
        const Image whole = resized(scaled, splits_ ? tiled_size(image.size, longest) : image_size(), pixels_.filter);

        Outline outline;
        std::string text;
        const auto add = [&](const std::string& tag, Image tile) {
            outline.emplace_back(concat(std::exchange(text, {}), frame, tag));
            outline.emplace_back(part(std::move(tile)));
        };
        if (whole.size() != image_size()) {
            for (int row = 0; row * image_side_ < whole.size().height; ++row, text += '\n') {
                for (int column = 0; column * image_side_ < whole.size().width; ++column) {
                    add(concat("<row_", row + 1, "_col_", column + 1, ">"),
                        cropped(whole, {column * image_side_, row * image_side_, image_size()}));
                }
            }
            text += '\n';
        }
        add("<global-img>", resized(whole, image_size(), pixels_.filter));
        outline.emplace_back(frame);
        return outline;
    }

private:
    static constexpr const char* frame = "<fake_token_around_image>";

    int square() const { return square_side_ * square_side_; }

    static Size scaled_size(Size size, int longest) {
        return with_longest(size, longest, [](int side) { return round_up(side, 2); });
    }

    Size tiled_size(Size size, int longest) const {
        const auto whole_tiles = [this](int side) { return round_up(std::max(side, 1), image_side_); };
        return with_longest(scaled_size(size, longest), whole_tiles(longest), whole_tiles);
    }

    int64_t n_vectors(Size tiled) const { return (tiled.area() / image_size().area() + 1) * usual_rows / square(); }

    Part part(Image tile) const {
        return {usual_rows / square(), tile.n_bytes(), [this, tile = std::move(tile)](Runner& runner) {
                    Rows features = runner.run(tower_, pixels_.patches(tile, order_), {order_.index});
                    return runner.run(head_, joined(std::move(features), square()));
                }};
    }

    const int square_side_;
    const int longest_;
    const bool splits_;
    const Graph& tower_;
    const PatchOrder order_;
    const Graph& head_;
};

void convert(Checkpoint& checkpoint) {
    checkpoint.assume({{"vision_config.hidden_size", 1152},
                       {"vision_config.intermediate_size", 3072},
                       {"vision_config.num_hidden_layers", 12},
                       {"vision_config.num_attention_heads", 16},
                       {"vision_config.image_size", 224},
                       {"vision_config.patch_size", 32},
                       {"vision_config.layer_norm_eps", 1e-6},
                       {"scale_factor", 2}});
    const int side = checkpoint.count("vision_config.image_size");
    checkpoint.assume({{"processor.size.longest_edge", 4.0 * side}, {"processor.max_image_size.longest_edge", side}});
    if (checkpoint.count("processor.max_image_size.longest_edge") != side)
        checkpoint.refuse("tiles of another size than its tower's");

    tower::convert_clip(checkpoint, "vision_model.");
    write_pixels(checkpoint, Filter::lanczos);
    checkpoint.write("vision.image_size", side);
    checkpoint.write("vision.preproc_image_size",
                     std::min(checkpoint.count("processor.size.longest_edge"), max_longest_side));
    checkpoint.write("vision.projector.scale_factor", checkpoint.count("scale_factor"));
    if (!checkpoint.flag("processor.do_image_splitting", true)) checkpoint.write("vision.llama_engine.splits", false);
    checkpoint.rename("connector.", "connector.");
}

std::vector<EncoderFamily> families() {
    return {{"idefics3", Modality::image, {"idefics3", "smolvlm"}, build<Idefics3>, convert}};
}

} // namespace llama::media::family_idefics3
