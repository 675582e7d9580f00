#include "media/projector.h"

#include <limits>

#include "backends/gpu/backend.h"
#include "base/arithmetic.h"
#include "base/error.h"
#include "media/families.h"

namespace llama::media {

Projector::Projector(gguf::File file, bool check_values) : file_(std::move(file)), weights_(file_) {
    if (!is_projector(file_.metadata))
        fail(Status::bad_format, "it is not a projector: its architecture is not 'clip'");
    const ArchitectureKeys keys(file_.metadata);
    std::string obstacle;
    for (const Modality modality : {Modality::image, Modality::audio}) {
        Side& side = sides_[static_cast<int>(modality)];
        const EncoderFamily* family = nullptr;
        try {
            family = family_of(keys, modality);
            if (!family) side.lack = "its projector has no encoder for that";
        } catch (const Error& error) {
            obstacle = side.lack = error.what();
            // The other encoder is of use without this one.
            for (const char* prefix : {"mm.", tower_prefix(modality)}) weights_.ignore(prefix);
        }
        if (!family) continue;
        side.builder = std::make_unique<Builder>(file_, weights_, modality, family->has_layers);
        side.encoder = family->build(*side.builder);
        for (const Graph& stage : side.builder->stages())
            std::ranges::copy(stage.ops, std::back_inserter(all_ops_.ops));
    }
    if (all_ops_.ops.empty()) fail(Status::unsupported, obstacle.empty() ? "it has no encoder" : obstacle);
    weights_.require_all_used();
    if (check_values) weights_.require_finite();

    for (const gguf::Entry& entry : file_.metadata.entries()) identity_.add(entry.numbers);
    for (const gguf::TensorInfo& tensor : file_.tensors())
        identity_.add({tensor.data, std::min<size_t>(tensor.size, 64)});
}

size_t Projector::bytes_on_gpu() const {
    size_t weights = 0, scratch = 0;
    for (const Side& side : sides_) {
        if (!side.encoder) continue;
        const int rows = side.encoder->usual_rows;
        for (const Graph& stage : side.builder->stages()) {
            const auto cannot_run = [&](const Op& op) { return !gpu::obstacle_to(op, stage.memory).empty(); };
            if (std::ranges::any_of(stage.ops, cannot_run)) return std::numeric_limits<size_t>::max();
            weights += gpu::bytes_of_weights(stage);
            if (!stage.memory.uses(Pool::encoded)) continue; // The others are small, or have fewer rows.
            scratch =
                std::max(scratch, gpu::bytes_of_scratch(stage, rows, rows) +
                                      gpu::bytes_of_pages(stage.memory, Pool::encoded, divide_up(rows, page_slots)));
        }
    }
    return weights + scratch;
}

void Projector::require_fit(const Vocab& vocab, int input_width) const {
    const auto is_marker = [&](Token token) {
        return vocab.traits(token).is_marker() && vocab.traits(token).kind != TokenKind::unknown;
    };
    for (const Side& side : sides_) {
        const Encoder* const encoder = side.encoder.get();
        if (encoder && encoder->width != input_width) {
            fail(Status::bad_format, "it is another model's: its vectors have ", encoder->width,
                 " values, and this model's have ", input_width);
        }
        if (encoder && encoder->marker_is_token &&
            !std::ranges::all_of(vocab.tokenize(encoder->marker, {}, false), is_marker))
            fail(Status::bad_format, "it is another model's: this one has no token for ", quote(encoder->marker));
    }
}

void Projector::attach(const Backend& backend, LoadOptions options) {
    backend_ = &backend;
    options_ = {.copy = options.copy, .lock = options.lock};
    if (options.copy == LoadOptions::Copy::always) residence();
}

const Residence& Projector::residence() const {
    const std::lock_guard lock(mutex_);
    if (!residence_ || residence_->reads_source()) file_.parts().front().mapping->require_unchanged();
    if (!residence_) residence_ = backend_->load(all_ops_, options_);
    return *residence_;
}

} // namespace llama::media
