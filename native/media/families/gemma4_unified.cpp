// Gemma 4's unified models have no tower. Each square of pixels is embedded on its own.
#include "base/concat.h"
#include "media/families/gemma4_grid.h"

namespace llama::media::family_gemma4_unified {

// clang-format off
constexpr Role
pixel_norm    {"patch_norm.1",    "embedder.patch_ln1; reshape -1 3; transpose; reshape -1"},
patch_matrix  {"patch_embd",      "", QuantRole::other},
patch_bias    {"patch_embd.bias", "embedder.patch_dense", QuantRole::exact, ""},
embedding_norm{"patch_norm.2",    "embedder.patch_ln2"},
position_norm {"patch_norm.3",    "embedder.pos_norm"};
// clang-format on

void add_layer_norm(Decoder& decoder, const Role& role) {
    const Layer outside = decoder.outside();
    const Shape shape{decoder.stream.width};
    decoder.stream = decoder.graph.add_norm({.in = decoder.stream,
                                             .gain = outside.weight(role, shape),
                                             .bias = outside.bias(role, shape),
                                             .epsilon = 1e-5f,
                                             .centred = true});
}

class Unified final : public gemma4::GridEncoder {
public:
    explicit Unified(Builder& builder) : GridEncoder(builder) {
        pixels_.patch_size *= std::exchange(square_side_, 1);
        usual_rows = usual_budget_;
        embedder_ = &builder.stage(pixels_.patch_width(), [&](Decoder& decoder) {
            const int n_embd = builder.sizes.n_embd;
            const Linear linear{decoder.outside().weight(patch_matrix, {pixels_.patch_width(), n_embd}),
                                decoder.outside().weight(patch_bias, {n_embd})};
            add_layer_norm(decoder, pixel_norm);
            decoder.stream = decoder.graph.add_product({decoder.stream, {{linear}}});
            add_layer_norm(decoder, embedding_norm);
            add_position(decoder, 0);
        });
        head_ = &builder.stage(builder.sizes.n_embd, [&](Decoder& decoder) {
            add_position(decoder, 1);
            add_layer_norm(decoder, position_norm);
            add_projection(decoder);
        });
    }

private:
    Rows encode(Runner& runner, ImageView image) const override {
        const PatchOrder order(patches_in(image), 1);
        return runner.run(*head_, runner.run(*embedder_, pixels_.patches(image, order), {order.x}), {order.y});
    }

    const Graph *embedder_, *head_;
};

void convert(Checkpoint& checkpoint) {
    checkpoint.assume({{"vision_config.mm_embed_dim", 3840}, {"vision_config.mm_posemb_size", 1120}});
    checkpoint.assume("text_config.use_bidirectional_attention", "vision");
    gemma4::write_grid(checkpoint, "vision_config.mm_posemb_size");
    const int n_embd = checkpoint.count("vision_config.mm_embed_dim");
    checkpoint.write("vision.embedding_length", n_embd);
    for (const char* key : {"vision.feed_forward_length", "vision.block_count", "vision.attention.head_count"})
        checkpoint.write(key, 0);
    checkpoint.write("vision.attention.layer_norm_epsilon", checkpoint.real("vision_config.rms_norm_eps"));
    checkpoint.write("vision.projection_dim", checkpoint.count("projection_width"));

    // The published names differ from those that transformers uses in memory, and a checkpoint may have either.
    checkpoint.rename("embed_vision.multimodal_embedder.", "head.");
    checkpoint.rename("embed_vision.embedding_projection.", "head.embedding_projection.");
    checkpoint.rename("embed_vision.", "embedder.");
    checkpoint.rename("vision_embedder.", "embedder.");
    // A checkpoint takes a patch pixel by pixel, and a file channel by channel.
    checkpoint.source(patch_matrix, concat("embedder.patch_dense; reshape ", n_embd, " -1 3; transpose 0 2 1; reshape ",
                                           n_embd, " -1"));
    checkpoint.source(role::position_embedding, "embedder.pos_embedding; transpose 1 0 2");
}

std::vector<EncoderFamily> families() {
    return {{"gemma4uv", Modality::image, {"gemma4_unified"}, build<Unified>, convert, /*has_layers=*/false}};
}

} // namespace llama::media::family_gemma4_unified
