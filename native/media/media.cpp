#include "media/media.h"

#include <cmath>

#include "base/error.h"

namespace llama::media {
namespace {

const Encoder& encoder_for(const Projector& projector, Modality modality) {
    if (const Encoder* const encoder = projector.encoder(modality)) return *encoder;
    fail(Status::invalid_argument, "this model takes no ", modality == Modality::image ? "images" : "audio", ": ",
         projector.lack(modality));
}

bool are_finite(std::span<const float> values) {
    return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

} // namespace

Media::Media(const Projector& owner, const Vocab& vocab, ImageView image, int max_vectors) : projector(owner) {
    const Encoder& encoder = encoder_for(projector, Modality::image);
    const auto [width, height] = image.size;
    if (std::min(width, height) < 1 || std::max(width, height) > image.max_side || image.size.area() > image.max_area) {
        fail(Status::invalid_argument, "an image cannot be ", width, " by ", height, ": a side has 1 to ",
             image.max_side, " pixels, and the whole up to ", image.max_area);
    }
    if (max_vectors < 0) fail(Status::invalid_argument, "max_tokens cannot be ", max_vectors);
    take(encoder.outline(image, max_vectors), encoder.width, vocab,
         Digest(projector.identity()).add(width).add(height).add(max_vectors).add(image.bytes()));
}

Media::Media(const Projector& owner, const Vocab& vocab, Sound sound) : projector(owner) {
    const Encoder& encoder = encoder_for(projector, Modality::audio);
    if (sound.rate < sound.min_rate || sound.rate > sound.max_rate) {
        fail(Status::invalid_argument, "the sample rate must be from ", sound.min_rate, " to ", sound.max_rate,
             ", not ", sound.rate);
    }
    if (sound.samples.empty()) fail(Status::invalid_argument, "the audio has no samples");
    if (std::ssize(sound.samples) > int64_t{sound.rate} * sound.max_seconds) {
        fail(Status::invalid_argument, "the audio lasts ", sound.samples.size() / sound.rate, " s, and the limit is ",
             sound.max_seconds);
    }
    if (!are_finite(sound.samples)) fail(Status::invalid_argument, "the audio has samples that are not finite");
    take(encoder.outline(sound), encoder.width, vocab,
         Digest(projector.identity()).add(-sound.rate).add(std::as_bytes(sound.samples)));
}

void Media::take(Outline outline, int width, const Vocab& vocab, const Digest& content) {
    const Digest::Words words = content.words();
    for (auto& piece : outline) {
        if (const std::string* const text = std::get_if<std::string>(&piece)) {
            std::ranges::copy(vocab.tokenize(*text, {}, false), std::back_inserter(tokens_));
            continue;
        }
        const int first = static_cast<int>(tokens_.size());
        const Part& part = stretches_.emplace_back(Stretch{first, std::move(std::get<Part>(piece))}).part;
        if (part.n_vectors > max_tokens - first)
            fail(Status::invalid_argument, "the projector would make more than ", max_tokens, " tokens of it");
        n_bytes_ += std::max(part.source_bytes, sizeof(float) * part.n_vectors * width);
        for (int i = 0; i < part.n_vectors; ++i) {
            const uint64_t word = words[i / 2 % words.size()] >> i % 2 * 32;
            tokens_.push_back(no_token - 1 - static_cast<Token>(word & 0x3fffffff));
        }
    }
    vectors_.resize(stretches_.size());
}

const Media::Stretch* Media::stretch_at(int64_t index) const {
    const auto next = std::ranges::upper_bound(stretches_, index, {}, &Stretch::end);
    return next != stretches_.end() && next->first <= index ? &*next : nullptr;
}

int Media::n_vectors() const { return static_cast<int>(std::ranges::count_if(tokens_, is_vector)); }

const Rows& Media::vectors(const Stretch& stretch, Runner& runner) const {
    const size_t index = &stretch - stretches_.data();
    const std::lock_guard lock(mutex_);
    if (Part& part = stretches_[index].part; part.encode) {
        Rows rows = part.encode(runner);
        if (rows.count() != part.n_vectors) fail(Status::internal, "an encoder gave ", rows.count(), " vectors");
        if (!are_finite(rows.values)) fail(Status::bad_format, "the projector gave values that are not finite");
        n_bytes_ -= part.source_bytes - std::min(part.source_bytes, sizeof(float) * rows.values.size());
        vectors_[index] = std::move(rows);
        part.encode = nullptr;
        n_encoded_ += part.n_vectors;
    }
    return vectors_[index];
}

} // namespace llama::media
