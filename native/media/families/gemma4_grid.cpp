#include "media/families/gemma4_grid.h"

#include <cmath>

#include "base/error.h"

namespace llama::media::gemma4 {
namespace {

constexpr std::array budgets{70, 140, 280, 560, 1120}; // that the models were trained on
constexpr int published_budget = 280, published_square_side = 3, max_square_pixels = 256;
constexpr std::string_view budget_key = "vision.llama_engine.max_vectors",
                           lookahead_key = "vision.llama_engine.bidirectional",
                           positions_key = "vision.llama_engine.position_count";

int budget_within(int max_vectors) {
    return *std::prev(std::upper_bound(budgets.begin() + 1, budgets.end(), max_vectors));
}

// In squares. Each side is rounded down, but to no less than one.
Size grid_for(Size image, int budget, int square_pixels) {
    const double room = static_cast<double>(budget) * square_pixels * square_pixels;
    const double factor = std::sqrt(room / static_cast<double>(image.area()));
    const auto squares = [&](int side) { return static_cast<int>(factor * side / square_pixels); };
    if (squares(image.height) == 0) return {std::min(image.width / image.height, budget), 1};
    if (squares(image.width) == 0) return {1, std::min(image.height / image.width, budget)};
    return {squares(image.width), squares(image.height)};
}

// Other converters' files do not say. Of the published models only E2B and E4B are causal, which their widths tell.
Lookahead lookahead_of(const Builder& builder) {
    const int width = builder.output_width(projection);
    return builder.keys.flag(lookahead_key, width != 1536 && width != 2560) ? Lookahead::in_windows
                                                                            : Lookahead::nowhere;
}

int count_positions(const Builder& builder) {
    const int stored = builder.extent(role::position_embedding, -1, 1);
    return stored > 0 ? stored : builder.keys.count(positions_key, 1, Hyperparameters::max_width, 1);
}

} // namespace

GridEncoder::GridEncoder(Builder& builder)
    : pixels_(builder, Filter::bicubic),
      square_side_(builder.count("projector.scale_factor", 1,
                                 std::min(PatchOrder::max_square_side, max_square_pixels / pixels_.patch_size),
                                 published_square_side)),
      usual_budget_(builder.keys.count(budget_key, budgets.front(), budgets.back(), published_budget)),
      lookahead_(lookahead_of(builder)), n_positions_(count_positions(builder)) {
    marker = "<|image|>";
    width = builder.output_width(projection);
}

Outline GridEncoder::outline(ImageView image, int max_vectors) const {
    const int square_pixels = square_side_ * pixels_.patch_size;
    const Size grid = grid_for(image.size, max_vectors > 0 ? budget_within(max_vectors) : usual_budget_, square_pixels);
    if (const int side = std::max(grid.width, grid.height) * square_side_; side > n_positions_) {
        fail(Status::invalid_argument, "the image would be ", side, " patches long, and the projector has only ",
             n_positions_, " positions");
    }
    Image scaled = resized(image, {grid.width * square_pixels, grid.height * square_pixels}, pixels_.filter);
    return {"<|image>",
            Part{.n_vectors = static_cast<int>(grid.area()),
                 .source_bytes = scaled.n_bytes(),
                 .encode = [this, scaled = std::move(scaled)](Runner& runner) { return encode(runner, scaled); },
                 .lookahead = lookahead_},
            "<image|>"};
}

void GridEncoder::add_position(Decoder& decoder, int axis) {
    const int n_embd = decoder.sizes.n_embd;
    Weight& table = positions_[axis] = *decoder.outside().weight(role::position_embedding, {n_embd, n_positions_, 2});
    table.experts = 1;
    if (table.data) table.data += axis * table.bytes();
    decoder.stream = decoder.graph.add(op::Lookup{&table, op::Lookup::By::position, 1, decoder.stream}, n_embd);
}

void GridEncoder::add_projection(Decoder& decoder) const {
    const Layer outside = decoder.outside();
    // The language model scales whatever it takes in, and was trained on these as they are.
    decoder.stream = outside.project(projection, outside.norm(nullptr, decoder.stream), width,
                                     {.scale = 1 / std::sqrt(static_cast<float>(width))});
}

void write_grid(Checkpoint& checkpoint, std::string_view n_positions) {
    checkpoint.assume({{"vision_config.patch_size", 16},
                       {"vision_config.pooling_kernel_size", published_square_side},
                       {"vision_config.rms_norm_eps", 1e-6},
                       {"processor.max_soft_tokens", published_budget}});
    checkpoint.assume_flag("processor.do_normalize", false);
    if (!checkpoint.flag("processor.do_resize", true)) checkpoint.refuse("images that are not resized");
    write_pixels(checkpoint, Filter::bicubic);
    checkpoint.write("vision.image_size", 224); // It has no use, but readers of the format require it.
    checkpoint.write("vision.projector.scale_factor", checkpoint.count("vision_config.pooling_kernel_size"));
    checkpoint.write(budget_key, checkpoint.count("processor.max_soft_tokens", budgets.front(), budgets.back()));
    checkpoint.write(lookahead_key, checkpoint.says("text_config.use_bidirectional_attention", "vision"));
    checkpoint.write(positions_key, checkpoint.count(n_positions));
}

} // namespace llama::media::gemma4
