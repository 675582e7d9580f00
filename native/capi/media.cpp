#include "capi/context_handle.h"
#include "media/families.h"

using namespace llama;
using namespace llama::capi;

namespace {

const media::Encoder* encoder_of(const llama_model* model, llama_modality modality) {
    if (id_of(modality) > LLAMA_MODALITY_AUDIO)
        fail(Status::invalid_argument, "the modality cannot be ", static_cast<int32_t>(id_of(modality)));
    const auto& projector = live(model).projector;
    return projector ? projector->encoder(static_cast<media::Modality>(modality)) : nullptr;
}

const char* text_of(const llama_model* model, llama_modality modality, std::string media::Encoder::* text) {
    return guard_pointer([&] {
        const media::Encoder* const encoder = encoder_of(model, modality);
        return encoder ? (encoder->*text).c_str() : nullptr;
    });
}

llama_media* make_media(const llama_model* model, const char* kind, auto... content) {
    if (!live(model).projector)
        fail(Status::invalid_argument, "this model takes no ", kind, ": it was loaded without a projector (mmproj)");
    if (!model->callers_share) fail(Status::invalid_argument, "the model has been freed");
    return new llama_media(model->callers_share, content...);
}

} // namespace

const char* llama_projector_type_for(const char* model_type) {
    return guard_pointer([&] {
        const media::EncoderFamily* const family = media::family_for_checkpoint(not_null(model_type, "model_type"));
        return family ? family->projector_type : nullptr;
    });
}

const char* llama_model_media_marker(const llama_model* model, llama_modality modality) {
    return text_of(model, modality, &media::Encoder::marker);
}

const char* llama_model_media_padding(const llama_model* model, llama_modality modality) {
    return text_of(model, modality, &media::Encoder::padding);
}

llama_media* llama_media_init_from_image(const llama_model* model, const uint8_t* rgb, int32_t width, int32_t height,
                                         int32_t max_tokens) {
    return guard_pointer([&] {
        return make_media(model, "images", media::ImageView{not_null(rgb, "rgb"), {width, height}}, max_tokens);
    });
}

llama_media* llama_media_init_from_audio(const llama_model* model, const float* samples, size_t n_samples,
                                         int32_t sample_rate) {
    return guard_pointer([&] {
        return make_media(model, "audio", media::Sound{{not_null(samples, "samples"), n_samples}, sample_rate});
    });
}

void llama_media_free(llama_media* media) { destroy(media); }

int32_t llama_media_n_tokens(const llama_media* media) {
    return guard(-1, [&] { return static_cast<int32_t>(live(media).media.tokens().size()); });
}

const llama_token* llama_media_tokens(const llama_media* media) {
    return guard_pointer([&] { return live(media).media.tokens().data(); });
}

int32_t llama_media_n_vectors(const llama_media* media) {
    return guard(-1, [&] { return live(media).media.n_vectors(); });
}

int32_t llama_media_n_encoded(const llama_media* media) {
    return guard(-1, [&] { return live(media).media.n_encoded(); });
}

size_t llama_media_n_bytes(const llama_media* media) {
    return guard(size_t{0}, [&] { return live(media).media.n_bytes(); });
}

int32_t llama_media_next_cut(const llama_media* media, int32_t n_tokens) {
    return guard(-1, [&] {
        const media::Media::Stretch* const stretch = live(media).media.stretch_at(int64_t{n_tokens} - 1);
        return stretch && stretch->part.sees_ahead() ? stretch->end() : n_tokens;
    });
}

llama_status llama_media_encode(llama_context* ctx, const llama_media* media, float* vectors) {
    return guard_status([&] {
        Context& context = idle(ctx);
        const Decoding running(ctx->memory);
        context.encode_media(own_media(ctx, media), vectors);
    });
}
