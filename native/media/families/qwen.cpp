// Qwen2-VL, Qwen2.5-VL, and Qwen3-VL, whose tower Qwen 3.5 has too. Each takes the whole image in its own proportions,
// tells patches apart by RoPE, and merges squares of them.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "base/error.h"
#include "media/vision.h"

namespace llama::media::family_qwen {

enum class Version { qwen2, qwen25, qwen3 };

// From a square of patches to a vector.
struct MergerRoles {
    Role norm, up, down;
};

// clang-format off
constexpr Role
first_frame {"patch_embd",          "tower.patch_embed.proj; take 2 0"},
second_frame{"patch_embd.weight.1", "tower.patch_embed.proj; take 2 1", QuantRole::exact, ""},
patch_bias  {"patch_embd",          "tower.patch_embed.proj"};
constexpr MergerRoles
last_merger{{"post_ln",          "tower.merger.ln_q | tower.merger.norm"},
            {"mm.0",             "tower.merger.mlp.0 | tower.merger.linear_fc1", QuantRole::other},
            {"mm.2",             "tower.merger.mlp.2 | tower.merger.linear_fc2", QuantRole::other}},
deep_merger{{"deepstack.#.norm", "tower.deepstack.#.norm"},
            {"deepstack.#.fc1",  "tower.deepstack.#.linear_fc1",                 QuantRole::other},
            {"deepstack.#.fc2",  "tower.deepstack.#.linear_fc2",                 QuantRole::other}};
// clang-format on

constexpr float rope_base = 10000;
constexpr int usual_window = 112; // pixels

// How many vectors an image gets. Each stands for a square of pixels.
class Resolution {
public:
    // The time grows with the square of the count, and the models allow 16,384. So more than this must be asked for.
    static constexpr int usual_most = 1280, utmost = 1 << 16;

    // Most files state no bounds, and get those of the published checkpoints.
    Resolution(const Builder& builder, int side, int usual_least)
        : side_(side), least_pixels_(stated(builder, "image_min_pixels", usual_least)),
          most_pixels_(stated(builder, "image_max_pixels", 16384)) {}

    // The nearest grid of vectors, if that is within the bounds. Otherwise the image is scaled to the bound.
    Size grid_for(Size image, int max_vectors) const {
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

private:
    double pixels_in(int64_t n_vectors) const { return static_cast<double>(n_vectors) * side_ * side_; }

    double stated(const Builder& builder, std::string_view name, int usual_vectors) const {
        return builder.keys.has(builder.key(name)) ? builder.count(name, 1, Hyperparameters::max_length)
                                                   : pixels_in(usual_vectors);
    }

    const double side_;
    const double least_pixels_, most_pixels_;
};

// An image's patches, window by window, and square by square within each. Windows at the edges may be smaller.
struct Windows {
    Windows(Size grid, int square_side, int window_side) : order(grid, square_side) {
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

    PatchOrder order;
    std::vector<int> origins; // where each patch would be without windows
    std::vector<int> lengths;
};

// A square of learned vectors, stretched bilinearly so that its corners lie on the image's.
class PositionTable {
public:
    PositionTable(const Builder& builder, const Layer& outside, int patch_size)
        : side_(builder.count("image_size", patch_size, Pixels::max_image_size) / patch_size),
          rows_(builder.values_of(*outside.weight(role::position_embedding, {builder.sizes.n_embd, side_ * side_}),
                                  side_ * side_)) {}

    void add_to(std::span<float> out, int x, int y, Size grid) const {
        for (const auto& [row, row_share] : neighbours(y, grid.height)) {
            for (const auto& [column, column_share] : neighbours(x, grid.width)) {
                const std::span<const float> learned = rows_[row * side_ + column];
                for (size_t i = 0; i < out.size(); ++i) out[i] += row_share * column_share * learned[i];
            }
        }
    }

private:
    std::array<std::pair<int, float>, 2> neighbours(int index, int extent) const {
        const double exact = static_cast<double>(index) * (side_ - 1) / std::max(extent - 1, 1);
        const int before = static_cast<int>(exact);
        const auto beyond = static_cast<float>(exact - before);
        return {{{before, 1 - beyond}, {std::min(before + 1, side_ - 1), beyond}}};
    }

    const int side_;
    const Rows rows_;
};

class QwenVl final : public Encoder {
public:
    QwenVl(Builder& builder, Version version)
        : version_(version), pixels_(builder, Filter::bicubic),
          square_side_(builder.count("spatial_merge_size", 1, PatchOrder::max_square_side, 2)),
          resolution_(builder, vector_side(), version == Version::qwen3 ? 64 : 4),
          window_side_(builder.count("window_size", 1, Pixels::max_image_size, usual_window) / vector_side() *
                       square_side_) {
        add_tower(builder);
        head_ = add_merger(builder, last_merger, -1, builder.sizes.n_embd);
        marker = concat(opening, "<|image_pad|>", closing);
        usual_rows = Resolution::usual_most * square();
    }

    Outline outline(ImageView image, int max_vectors) const override {
        const Size grid = resolution_.grid_for(image.size, max_vectors);
        Image scaled = resized(image, {grid.width * vector_side(), grid.height * vector_side()}, pixels_.filter);
        return {opening,
                Part{static_cast<int>(grid.area()), scaled.n_bytes(),
                     [this, scaled = std::move(scaled)](Runner& runner) { return encode(scaled, runner); }, grid.width},
                closing};
    }

private:
    // Neighbouring layers that attend alike.
    struct Stretch {
        const Graph* layers;
        bool windowed;
        const Graph* merger; // for deepstack: its vectors are added to those of one of the language model's layers
    };

    static constexpr const char *opening = "<|vision_start|>", *closing = "<|vision_end|>";

    int square() const { return square_side_ * square_side_; }
    int vector_side() const { return square_side_ * pixels_.patch_size; }

    void add_tower(Builder& builder) {
        const int n_layer = builder.sizes.n_layer, n_embd = builder.sizes.n_embd;
        const int period =
            version_ == Version::qwen25 ? builder.count("n_wa_pattern", 0, Hyperparameters::max_length) : 0;
        const auto is_windowed = [&](int layer) { return period > 0 && (layer + 1) % period != 0; };
        if (period > 0 && window_side_ == 0) fail(Status::bad_format, "its windows are smaller than a vector's square");
        std::vector<bool> is_deep = builder.keys.flags(builder.key("is_deepstack_layers"), n_layer);
        is_deep.resize(n_layer);

        for (int begin = 0, end; begin < n_layer; begin = end) {
            end = begin + 1;
            while (end < n_layer && !is_deep[end - 1] && is_windowed(end) == is_windowed(begin)) ++end;
            const int first_width = pixels_.patch_width() + (version_ == Version::qwen3 ? n_embd : 0);
            const Graph& layers = builder.stage(begin == 0 ? first_width : n_embd, [&](Decoder& decoder) {
                if (begin == 0) embed(builder, decoder);
                for (int index = begin; index < end; ++index) add_layer(builder, {decoder, index});
            });
            const Graph* const merger =
                is_deep[end - 1] ? add_merger(builder, deep_merger, end - 1, n_embd * square()) : nullptr;
            stretches_.push_back({&layers, is_windowed(begin), merger});
        }
    }

    // There are kernels for two frames of a video, and an image is both.
    void embed(Builder& builder, Decoder& decoder) {
        const Layer outside = decoder.outside();
        if (version_ == Version::qwen3) positions_.emplace(builder, outside, pixels_.patch_size);
        const int side = pixels_.patch_size, n_embd = builder.sizes.n_embd, n_pixels = pixels_.patch_width();
        Rows both = builder.values_of(*outside.weight(first_frame, {side, side, 3, n_embd}), n_embd);
        const Rows second = builder.values_of(*outside.weight(second_frame, {side, side, 3, n_embd}), n_embd);
        std::ranges::transform(both.values, second.values, both.values.begin(), std::plus());
        const Linear kernels{builder.weight_from(std::move(both), "v.patch_embd.weight"),
                             version_ == Version::qwen3 ? outside.bias(patch_bias, {n_embd}) : nullptr};
        decoder.stream = decoder.graph.add_product({
            .in = decoder.stream.columns(0, n_pixels),
            .products = {{kernels}},
            .residual = positions_ ? decoder.stream.columns(n_pixels, n_embd) : Value{},
        });
    }

    void add_layer(const Builder& builder, const Layer& layer) const {
        layer.decoder.centred_norms = version_ != Version::qwen25;
        layer.add(tower::SelfAttention{{.rope = Rope::of_grid(builder.sizes.key_size, rope_base),
                                        .fused = version_ == Version::qwen3,
                                        .in_encoder = true}});
        const tower::FeedForward mlp(builder);
        if (version_ != Version::qwen25) return layer.add(mlp);
        layer.add(GatedMlp{.width = mlp.width, .up = mlp.up, .down = mlp.down}, {mlp.norm});
    }

    // Each merger's vectors take their own columns of the result.
    const Graph* add_merger(Builder& builder, const MergerRoles& roles, int index, int norm_size) {
        const int n_out = builder.output_width(last_merger.down);
        if (n_out > Hyperparameters::max_width - width) fail(Status::bad_format, "its vectors are too wide");
        width += n_out;
        return &builder.stage(builder.sizes.n_embd * square(), [&](Decoder& decoder) {
            decoder.centred_norms = version_ != Version::qwen25;
            const Layer layer(decoder, index);
            const Value normed = layer.norm(&roles.norm, decoder.stream, {.size = norm_size});
            const Value hidden = layer.project(roles.up, normed, normed.width, {}, Activation::gelu);
            decoder.stream = layer.project(roles.down, hidden, n_out);
        });
    }

    // Each patch's pixels, and then its learned position if there is one.
    Rows inputs(ImageView image, Size grid, const PatchOrder& order) const {
        Rows patches = pixels_.patches(image, order);
        if (!positions_) return patches;
        Rows rows(patches.count(), stretches_.front().layers->input_width);
        for (int i = 0; i < rows.count(); ++i) {
            std::ranges::copy(patches[i], rows[i].begin());
            positions_->add_to(rows[i].subspan(patches.width), order.x[i], order.y[i], grid);
        }
        return rows;
    }

    Rows encode(ImageView image, Runner& runner) const {
        const Size grid{image.size.width / pixels_.patch_size, image.size.height / pixels_.patch_size};
        const bool has_windows = std::ranges::any_of(stretches_, &Stretch::windowed);
        const Windows windows(grid, square_side_, has_windows ? window_side_ : std::max(grid.width, grid.height));
        Rows hidden = inputs(image, grid, windows.order), vectors(hidden.count() / square(), width);
        const int n_out = head_->result.width;
        const auto merge = [&](const Graph& merger, int first_column) {
            const Rows merged = runner.run(merger, joined(hidden, square()));
            for (int i = 0; i < merged.count(); ++i)
                std::ranges::copy(merged[i], &vectors[windows.origins[i * square()] / square()][first_column]);
        };

        for (int column = 0; const auto& [layers, windowed, merger] : stretches_) {
            hidden = runner.run(*layers, hidden,
                                {.axes = {windows.order.y.data(), windows.order.x.data()},
                                 .groups = windowed ? windows.lengths : std::span<const int>()});
            if (merger) merge(*merger, column += n_out);
        }
        merge(*head_, 0);
        return vectors;
    }

    const Version version_;
    const Pixels pixels_;
    const int square_side_;
    const Resolution resolution_;
    const int window_side_; // in patches
    std::optional<PositionTable> positions_;
    std::vector<Stretch> stretches_;
    const Graph* head_;
};

template <Version version>
std::unique_ptr<Encoder> build_version(Builder& builder) {
    return std::make_unique<QwenVl>(builder, version);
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

void convert_tower(Checkpoint& checkpoint) {
    checkpoint.assume({{"vision_config.depth", 32},
                       {"vision_config.num_heads", 16},
                       {"vision_config.patch_size", 14},
                       {"vision_config.spatial_merge_size", 2},
                       {"vision_config.temporal_patch_size", 2},
                       {"vision_config.layer_norm_eps", 1e-6}});
    checkpoint.alias("vision_config.num_hidden_layers", "vision_config.depth");
    checkpoint.alias("vision_config.num_attention_heads", "vision_config.num_heads");
    checkpoint.alias("vision_config.num_channels", "vision_config.in_channels");
    if (checkpoint.count("vision_config.temporal_patch_size") != 2)
        checkpoint.refuse("a temporal_patch_size other than 2");
    if (checkpoint.real("vision_config.rope_parameters.rope_theta", rope_base) != rope_base)
        checkpoint.refuse("a rope_theta other than 10000 in its tower");
    tower::write_sizes(checkpoint, Modality::image);
    write_pixels(checkpoint, Filter::bicubic);
    write_resolution(checkpoint);
    checkpoint.write("vision.spatial_merge_size", checkpoint.count("vision_config.spatial_merge_size"));

    checkpoint.rename("visual.", "tower.");
    checkpoint.source(tower::attention_norm, "tower.blocks.#.norm1");
    checkpoint.source(tower::attention_output, "tower.blocks.#.attn.proj");
    checkpoint.source(tower::mlp_norm, "tower.blocks.#.norm2");
}

// What Qwen2-VL and Qwen2.5-VL share.
void convert_older(Checkpoint& checkpoint, int n_embd) {
    convert_tower(checkpoint);
    checkpoint.write("vision.image_size", 560); // It means nothing, but other engines require it.
    if (!checkpoint.has("processor.image_mean") && checkpoint.flag("processor.do_normalize", true)) {
        checkpoint.write("vision.image_mean", std::vector{0.48145466f, 0.4578275f, 0.40821073f});
        checkpoint.write("vision.image_std", std::vector{0.26862954f, 0.26130258f, 0.27577711f});
    }
    for (int first = 0; const Role& role : {role::query, role::key, role::value}) {
        checkpoint.source(role, concat("tower.blocks.#.attn.qkv; slice 0 ", first, " ", first + n_embd));
        first += n_embd;
    }
}

// Its hidden_size is the language model's.
void convert_2(Checkpoint& checkpoint) {
    checkpoint.assume({{"vision_config.embed_dim", 1280}, {"vision_config.mlp_ratio", 4}});
    checkpoint.assume("vision_config.hidden_act", "quick_gelu");
    if (!checkpoint.says("vision_config.hidden_act", "quick_gelu"))
        checkpoint.refuse(concat("the activation ", quote(checkpoint.text("vision_config.hidden_act"))));
    const int n_embd = checkpoint.count("vision_config.embed_dim", 1, 1 << 16);
    const double n_ff = std::floor(static_cast<double>(n_embd) * checkpoint.real("vision_config.mlp_ratio"));
    checkpoint.assume({{"vision_config.hidden_size", n_embd}, {"vision_config.intermediate_size", n_ff}});
    convert_older(checkpoint, n_embd);
    checkpoint.write("vision.embedding_length", n_embd);
    checkpoint.source(role::mlp_up, "tower.blocks.#.mlp.fc1");
    checkpoint.source(role::mlp_down, "tower.blocks.#.mlp.fc2");
}

// A file can only say that every so many layers see the whole image.
int period_of_full_layers(const Checkpoint& checkpoint) {
    constexpr std::string_view name = "vision_config.fullatt_block_indexes";
    const int n_layer = checkpoint.count("vision_config.depth", 1, Hyperparameters::max_layers);
    const std::vector<int> full = checkpoint.has(name) ? checkpoint.counts(name) : std::vector{7, 15, 23, 31};
    const int period = std::min(std::ranges::min(full), n_layer) + 1;
    for (int layer = 0; layer < n_layer; ++layer) {
        if ((std::ranges::count(full, layer) > 0) != ((layer + 1) % period == 0))
            checkpoint.refuse("fullatt_block_indexes at uneven steps");
    }
    return period;
}

void convert_25(Checkpoint& checkpoint) {
    checkpoint.assume({{"vision_config.hidden_size", 3584},
                       {"vision_config.intermediate_size", 3420},
                       {"vision_config.window_size", usual_window}});
    checkpoint.require_activation(Activation::silu, "vision_config.hidden_act");
    convert_older(checkpoint, checkpoint.count("vision_config.hidden_size", 1, 1 << 16));
    checkpoint.write("use_silu", true);
    checkpoint.write("vision.n_wa_pattern", period_of_full_layers(checkpoint));
    checkpoint.write("vision.window_size", checkpoint.count("vision_config.window_size"));
    checkpoint.source(role::mlp_gate, "tower.blocks.#.mlp.gate_proj");
    checkpoint.source(role::mlp_up, "tower.blocks.#.mlp.up_proj");
    checkpoint.source(role::mlp_down, "tower.blocks.#.mlp.down_proj");
}

// A checkpoint counts its deepstack mergers, and a file names each by its layer.
void convert_deepstack(Checkpoint& checkpoint) {
    constexpr std::string_view name = "vision_config.deepstack_visual_indexes";
    const bool has_any = checkpoint.has(name) && checkpoint.text("model_type").starts_with("qwen3_vl");
    std::vector<bool> is_deep(checkpoint.count("vision_config.depth", 1, Hyperparameters::max_layers));
    for (int merger = 0; const int layer : has_any ? checkpoint.counts(name) : std::vector<int>()) {
        if (layer >= std::ssize(is_deep) || is_deep[layer]) checkpoint.refuse("deepstack layers that its tower lacks");
        is_deep[layer] = true;
        checkpoint.rename(concat("visual.deepstack_merger_list.", merger++, "."),
                          concat("tower.deepstack.", layer, "."));
    }
    checkpoint.write("vision.is_deepstack_layers", is_deep);
}

void convert_3(Checkpoint& checkpoint) {
    checkpoint.assume({{"vision_config.depth", 27},
                       {"vision_config.hidden_size", 1152},
                       {"vision_config.intermediate_size", 4304},
                       {"vision_config.patch_size", 16},
                       {"vision_config.num_position_embeddings", 2304}});
    checkpoint.require_activation(Activation::gelu_tanh, "vision_config.hidden_act");
    convert_deepstack(checkpoint);
    convert_tower(checkpoint);
    checkpoint.write("use_gelu", true);
    const int side = static_cast<int>(std::sqrt(checkpoint.count("vision_config.num_position_embeddings")));
    checkpoint.write("vision.image_size", side * checkpoint.count("vision_config.patch_size", 1, 256));
    checkpoint.source(role::position_embedding, "tower.pos_embed");
    checkpoint.source(role::query_key_value, "tower.blocks.#.attn.qkv");
    checkpoint.source(role::mlp_up, "tower.blocks.#.mlp.linear_fc1");
    checkpoint.source(role::mlp_down, "tower.blocks.#.mlp.linear_fc2");
}

std::vector<EncoderFamily> families() {
    return {{"qwen2vl_merger", Modality::image, {"qwen2_vl"}, build_version<Version::qwen2>, convert_2},
            {"qwen2.5vl_merger", Modality::image, {"qwen2_5_vl"}, build_version<Version::qwen25>, convert_25},
            {"qwen3vl_merger",
             Modality::image,
             {"qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"},
             build_version<Version::qwen3>,
             convert_3}};
}

} // namespace llama::media::family_qwen
