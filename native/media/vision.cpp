#include "media/vision.h"

#include <cmath>

#include "base/error.h"

namespace llama::media {
namespace {

constexpr std::string_view filter_key = "vision.llama_engine.resample";

std::array<float, 3> by_channel(const Builder& builder, std::string_view name) {
    const std::string key = builder.keys.full_name(builder.key(name));
    const auto values = builder.keys.metadata.reals(key);
    if (!values || values->size() != 3 || !std::isfinite((*values)[0] + (*values)[1] + (*values)[2]))
        fail(Status::bad_format, key, " must be three numbers");
    return {(*values)[0], (*values)[1], (*values)[2]};
}

} // namespace

PatchOrder::PatchOrder(Size grid, int side) {
    for (int top = 0; top < grid.height; top += side) {
        for (int left = 0; left < grid.width; left += side) {
            for (int i = 0; i < side * side; ++i) {
                x.push_back(left + i % side);
                y.push_back(top + i / side);
                index.push_back(y.back() * grid.width + x.back());
            }
        }
    }
}

Pixels::Pixels(const Builder& builder, Filter usual_filter)
    : patch_size(builder.count("patch_size", 1, 256)), means(by_channel(builder, "image_mean")),
      deviations(by_channel(builder, "image_std")),
      filter(static_cast<Filter>(builder.keys.count(filter_key, 1, 3, static_cast<int>(usual_filter)))) {
    if (std::ranges::min(deviations) <= 0) fail(Status::bad_format, "clip.vision.image_std must be above zero");
}

Rows Pixels::patches(ImageView image, const PatchOrder& order) const {
    float values[3][256];
    for (int channel = 0; channel < 3; ++channel) {
        for (int byte = 0; byte < 256; ++byte)
            values[channel][byte] = (static_cast<float>(byte) / 255 - means[channel]) / deviations[channel];
    }
    Rows rows(order.index.size(), patch_width());
    float* out = rows.values.data();
    for (size_t i = 0; i < order.index.size(); ++i) {
        for (int channel = 0; channel < 3; ++channel) {
            for (int y = 0; y < patch_size; ++y) {
                const uint8_t* const line = image.at(order.x[i] * patch_size, order.y[i] * patch_size + y) + channel;
                for (int x = 0; x < patch_size; ++x) *out++ = values[channel][line[3 * x]];
            }
        }
    }
    return rows;
}

Colour Pixels::mean_colour() const {
    Colour colour;
    std::ranges::transform(means, colour.begin(),
                           [](float mean) { return static_cast<uint8_t>(std::clamp(mean, 0.0f, 1.0f) * 255); });
    return colour;
}

void write_pixels(Checkpoint& checkpoint, Filter usual_filter) {
    checkpoint.assume({{"processor.resample", static_cast<int>(usual_filter)}, {"vision_config.num_channels", 3}});
    if (checkpoint.count("vision_config.num_channels") != 3) checkpoint.refuse("other channels than three");
    if (!checkpoint.flag("processor.do_rescale", true)) checkpoint.refuse("pixels that are not rescaled");
    checkpoint.write("vision.patch_size", checkpoint.count("vision_config.patch_size"));
    checkpoint.write(filter_key, checkpoint.count("processor.resample", 1, 3));
    const bool normalizes = checkpoint.flag("processor.do_normalize", true);
    for (const auto& [name, neutral] : {std::pair{"image_mean", 0.0f}, {"image_std", 1.0f}}) {
        const std::string setting = concat("processor.", name);
        checkpoint.write(concat("vision.", name), normalizes && checkpoint.has(setting)
                                                      ? checkpoint.reals(setting)
                                                      : std::vector(3, normalizes ? 0.5f : neutral));
    }
}

SquareEncoder::SquareEncoder(const Builder& builder, Filter usual_filter)
    : pixels_(builder, usual_filter),
      image_side_(
          builder.count("image_size", pixels_.patch_size, std::min(Pixels::max_image_size, 255 * pixels_.patch_size))),
      grid_side_(image_side_ / pixels_.patch_size) {
    usual_rows = grid_side_ * grid_side_;
}

void SquareEncoder::embed(Builder& builder, Decoder& decoder, const Weight* positions) const {
    const int side = pixels_.patch_size, n_embd = builder.sizes.n_embd;
    const Linear kernels = builder.convolution(decoder.outside(), tower::patches, {side, side, 3, n_embd});
    const Value embedded = decoder.graph.add_product({decoder.stream, {{kernels}}});
    decoder.stream = decoder.graph.add(op::Lookup{positions, op::Lookup::By::position, 1, embedded}, n_embd);
}

const Graph& SquareEncoder::add_siglip(Builder& builder, int square_side) {
    if (grid_side_ % square_side != 0)
        fail(Status::bad_format, grid_side_, " patches a side cannot be merged in squares of ", square_side);
    return builder.stage(pixels_.patch_width(), [&](Decoder& decoder) {
        const Layer outside = decoder.outside();
        embed(builder, decoder, outside.weight(role::position_embedding, {builder.sizes.n_embd, usual_rows}));
        tower::add_layers(decoder, tower::FeedForward(builder));
        decoder.stream = outside.norm(&tower::last_norm, decoder.stream);
    });
}

} // namespace llama::media
