// LLaVA 1.5: most of CLIP's layers on the image made square, and an MLP. LLaVA-NeXT adds the same on tiles, whose
// vectors are put together again, line by line.
#include <cmath>

#include "base/error.h"
#include "media/vision.h"

namespace llama::media::family_llava {

// clang-format off
constexpr Role
class_vector{"class_embd",          "tower.embeddings.class_embedding", QuantRole::exact, ""},
line_end    {"image_newline",       "image_newline",                    QuantRole::exact, ""},
old_line_end{"model.image_newline", "",                                 QuantRole::exact, ""},
head_up     {"mm.0",                "head.linear_1",                    QuantRole::other},
head_down   {"mm.2",                "head.linear_2",                    QuantRole::other};
// clang-format on

// The largest with the same proportions that fits.
Size fitted(Size size, Size canvas, auto round) {
    const double across = static_cast<double>(canvas.width) / size.width;
    const double down = static_cast<double>(canvas.height) / size.height, scale = std::min(across, down);
    const auto side = [&](int length, int most) { return std::clamp<int>(round(length * scale), 1, most); };
    return across < down ? Size{canvas.width, side(size.height, canvas.height)}
                         : Size{side(size.width, canvas.width), canvas.height};
}

class Llava final : public SquareEncoder {
public:
    explicit Llava(Builder& builder)
        : SquareEncoder(builder, Filter::bicubic), crops_(builder.keys.flag(builder.key("llama_engine.crops"), false)),
          canvases_(read_canvases(builder)), order_({grid_side_, grid_side_}, 1),
          tower_(builder.stage(pixels_.patch_width(), [&](Decoder& decoder) { compose(builder, decoder); })) {
        marker = "<image>";
        marker_is_token = false; // Older files lack it.
    }

    Outline outline(ImageView image, int max_vectors) const override {
        if (canvases_.empty()) return {overview(squared(image))};
        Outline outline{overview(resized(image, image_size(), pixels_.filter))};
        if (const Size* const canvas = best_canvas(image.size, max_vectors))
            outline.emplace_back(tiles(image, *canvas));
        return outline;
    }

private:
    std::vector<Size> read_canvases(const Builder& builder) const {
        const std::string key = builder.keys.full_name(builder.key("image_grid_pinpoints"));
        const std::vector<int64_t> sides = builder.keys.metadata.integers(key).value_or(std::vector<int64_t>());
        const int longest = std::min(Pixels::max_image_size, max_tiles_a_side * image_side_);
        std::vector<Size> canvases;
        for (size_t i = 0; i + 1 < sides.size() && sides[i] != 0; i += 2) {
            for (const int64_t side : {sides[i], sides[i + 1]}) {
                if (side < 1 || side > longest || side % image_side_ != 0)
                    fail(Status::bad_format, key, " holds ", side, ", which is not the side of some tiles");
            }
            canvases.push_back({static_cast<int>(sides[i + 1]), static_cast<int>(sides[i])});
        }
        return canvases;
    }

    // The class vector goes into the first position's, and its row of the input is zeros.
    void compose(Builder& builder, Decoder& decoder) {
        const Layer outside = decoder.outside();
        const int n_embd = builder.sizes.n_embd;
        const Weight& table = *outside.weight(role::position_embedding, {n_embd, usual_rows + 1});
        Rows positions = builder.values_of(table, usual_rows + 1);
        const Rows first = builder.values_of(*outside.weight(class_vector, {n_embd}), 1);
        std::ranges::transform(positions[0], first[0], positions[0].begin(), std::plus());
        embed(builder, decoder, builder.weight_from(std::move(positions), table.name));

        decoder.centred_norms = true;
        decoder.stream = outside.norm(&tower::first_norm, decoder.stream);
        const tower::FeedForward mlp(builder);
        const int n_used = layers_used(builder);
        for (const Layer& layer : decoder.layers()) {
            if (layer.index >= n_used) break;
            layer.add(tower::SelfAttention{});
            layer.add(mlp);
        }
        for (int unused = n_used; unused <= builder.sizes.n_layer; ++unused)
            decoder.weights.ignore(concat("blk.", unused, "."));
        outside.ignore(tower::last_norm);

        width = builder.output_width(head_down);
        const Value hidden = outside.project(head_up, decoder.stream, width, {}, Activation::gelu);
        decoder.stream = outside.project(head_down, hidden, width);
        if (canvases_.empty()) return;
        line_end_ = builder.values_of(*outside.weight(outside.has(old_line_end) ? old_line_end : line_end, {width}), 1);
    }

    // A file that names none was made without the layers that follow it.
    static int layers_used(const Builder& builder) {
        const std::string key = builder.keys.full_name(builder.key("feature_layer"));
        const auto layers = builder.keys.metadata.integers(key).value_or(std::vector<int64_t>{builder.sizes.n_layer});
        if (layers.size() != 1 || layers[0] < 1 || layers[0] > builder.sizes.n_layer)
            fail(Status::unsupported, key, " must name one of the layers");
        return static_cast<int>(layers[0]);
    }

    Image squared(ImageView image) const {
        const Size size = image.size;
        if (!crops_) {
            const Size inner = fitted(size, image_size(), [](double side) { return std::lround(side); });
            const int side = std::max(size.width, size.height);
            // A canvas for a long strip would be mostly margin, and could be larger than any memory.
            if (Size{side, side}.area() > ImageView::max_area / 4)
                return padded(resized(image, inner, pixels_.filter), image_size(), pixels_.mean_colour());
            return resized(padded(image, {side, side}, pixels_.mean_colour()), image_size(), pixels_.filter);
        }
        const auto scaled = [&](int side) {
            return static_cast<int>(int64_t{side} * image_side_ / std::min(size.width, size.height));
        };
        const Size whole{scaled(size.width), scaled(size.height)};
        return resized(image, whole, pixels_.filter,
                       {(whole.width - image_side_) / 2, (whole.height - image_side_) / 2, image_size()});
    }

    // The one that keeps the most of the image's pixels, and of those the smallest.
    const Size* best_canvas(Size size, int max_vectors) const {
        const Size* best = nullptr;
        std::pair<int64_t, int64_t> best_merit;
        for (const Size& canvas : canvases_) {
            const Size grid = features_within(size, canvas).size;
            if (max_vectors > 0 && usual_rows + grid.area() + grid.height > max_vectors) continue;
            const double scale = std::min(static_cast<double>(canvas.width) / size.width,
                                          static_cast<double>(canvas.height) / size.height);
            const Size shown{static_cast<int>(size.width * scale), static_cast<int>(size.height * scale)};
            const std::pair merit{std::min(shown.area(), size.area()), -canvas.area()};
            if (!best || merit > best_merit) best = &canvas, best_merit = merit;
        }
        return best;
    }

    // The patches of a canvas that are not its margins.
    Box features_within(Size size, Size canvas) const {
        const Size grid{canvas.width / image_side_ * grid_side_, canvas.height / image_side_ * grid_side_};
        const Size inner = fitted(size, grid, [](double side) { return static_cast<int>(side + 5e-8); });
        const int left = (grid.width - inner.width) / 2, top = (grid.height - inner.height) / 2;
        return {left, top, {grid.width - 2 * left, grid.height - 2 * top}};
    }

    Rows encode(ImageView square, Runner& runner) const {
        Rows patches = pixels_.patches(square, order_);
        patches.values.insert(patches.values.begin(), patches.width, 0);
        Rows features = runner.run(tower_, patches);
        features.values.erase(features.values.begin(), features.values.begin() + width);
        return features;
    }

    Part overview(Image square) const {
        return {usual_rows, square.n_bytes(),
                [this, square = std::move(square)](Runner& runner) { return encode(square, runner); }};
    }

    Part tiles(ImageView image, Size canvas) const {
        const Size inner = fitted(image.size, canvas, [](double side) { return static_cast<int>(std::ceil(side)); });
        const Box box = features_within(image.size, canvas);
        const int n_vectors = static_cast<int>(box.size.area()) + box.size.height;
        Image whole = padded(resized(image, inner, pixels_.filter), canvas, {});
        return {n_vectors, whole.n_bytes(), [=, this, whole = std::move(whole)](Runner& runner) {
                    std::vector<Rows> features;
                    for (int top = 0; top < canvas.height; top += image_side_) {
                        for (int left = 0; left < canvas.width; left += image_side_)
                            features.push_back(encode(cropped(whole, {left, top, image_size()}), runner));
                    }
                    Rows lines(n_vectors, width);
                    auto out = lines.values.begin();
                    for (int y = box.top; y < box.top + box.size.height; ++y) {
                        for (int x = box.left; x < box.left + box.size.width; ++x) {
                            const Rows& tile = features[y / grid_side_ * (canvas.width / image_side_) + x / grid_side_];
                            out = std::ranges::copy(tile[y % grid_side_ * grid_side_ + x % grid_side_], out).out;
                        }
                        out = std::ranges::copy(line_end_.values, out).out;
                    }
                    return lines;
                }};
    }

    const bool crops_; // or else it pads
    const std::vector<Size> canvases_;
    const PatchOrder order_;
    Rows line_end_;
    const Graph& tower_;
};

void convert(Checkpoint& checkpoint) {
    checkpoint.assume({{"vision_config.hidden_size", 768},
                       {"vision_config.intermediate_size", 3072},
                       {"vision_config.num_hidden_layers", 12},
                       {"vision_config.num_attention_heads", 12},
                       {"vision_config.image_size", 224},
                       {"vision_config.patch_size", 32},
                       {"vision_config.layer_norm_eps", 1e-5},
                       {"vision_feature_layer", -2}});
    checkpoint.assume("vision_config.hidden_act", "quick_gelu");
    checkpoint.assume("vision_config.model_type", "clip_vision_model");
    if (!checkpoint.says("vision_config.model_type", "clip_vision_model"))
        checkpoint.refuse(concat("the tower ", quote(checkpoint.text("vision_config.model_type"))));
    if (checkpoint.says("vision_feature_select_strategy", "full")) checkpoint.refuse("the class vector as a feature");
    checkpoint.require_activation(Activation::gelu, "projector_hidden_act");

    tower::convert_clip(checkpoint, "vision_tower.");
    write_pixels(checkpoint, Filter::bicubic);
    checkpoint.write("vision.image_size", checkpoint.count("vision_config.image_size"));
    checkpoint.write("has_llava_projector", true);

    const int n_layer = checkpoint.count("vision_config.num_hidden_layers", 1, Hyperparameters::max_layers);
    const int layer = checkpoint.count("vision_feature_layer", -n_layer, n_layer);
    const int n_used = layer < 0 ? n_layer + 1 + layer : layer;
    checkpoint.write("vision.block_count", n_used);
    checkpoint.write("vision.feature_layer", std::vector{n_used});
    for (int unused = n_used; unused < n_layer; ++unused)
        checkpoint.ignore(concat("tower.encoder.layers.", unused, ".*"));
    checkpoint.ignore("tower.post_layernorm.*");
    checkpoint.rename("multi_modal_projector.", "head.");
    checkpoint.rename("image_newline", "image_newline");

    if (checkpoint.says("model_type", "llava_next")) {
        checkpoint.write("vision.image_grid_pinpoints", checkpoint.counts("image_grid_pinpoints"));
        checkpoint.write("vision.mm_patch_merge_type", "spatial_unpad");
    } else {
        checkpoint.write("vision.llama_engine.crops", !checkpoint.flag("processor.do_pad"));
    }
}

std::vector<EncoderFamily> families() {
    return {{"mlp", Modality::image, {"llava", "llava_next"}, build<Llava>, convert}};
}

} // namespace llama::media::family_llava
