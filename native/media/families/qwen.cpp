// Qwen2-VL, Qwen2.5-VL, and Qwen3-VL, whose tower Qwen 3.5 has too. Each takes the whole image in its own proportions,
// tells patches apart by RoPE, and merges squares of them.
#include <algorithm>

#include "base/error.h"
#include "media/families/qwen_checkpoints.h"
#include "media/families/qwen_grid.h"

namespace llama::media::family_qwen {

using namespace qwen;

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
