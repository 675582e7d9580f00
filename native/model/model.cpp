#include "model/model.h"

#include "base/error.h"
#include "base/log.h"
#include "model/architecture.h"

namespace llama {

Model::Model(const gguf::File& file, int n_tokens)
    : keys_(supported_keys(file.metadata)), sizes_(keys_, n_tokens), weights_(file) {
    if (file.tensors().empty())
        fail(Status::bad_format, "there are no weights in it; only its vocabulary can be loaded");

    whole_ = graph(sizes_, {0, sizes_.n_layer});
    weights_.require_all_used();
    find_draft_head();
}

void Model::load(placement::Request request, const LoadOptions& options, bool check_values) {
    if (check_values) weights_.require_finite();

    request.wishes.context.settle_length(sizes_.n_ctx_train);
    placement_.emplace(whole_, draft_head_ ? &*draft_head_ : nullptr, request, options);
    if (residence().reads_source()) {
        for (const UsedWeight& used : weights_of(whole_)) {
            if (used.weight->source) needed_sources_.insert(used.weight->source);
        }
    }
    log(LogLevel::info, "loaded ", keys_.architecture(), ": ", placement_->summary());
}

// The model runs without its head, so a fault in that is reported only to those who ask for it.
void Model::find_draft_head() {
    if (!states_draft_head(keys_, sizes_)) {
        why_no_draft_head_ = sizes_.n_draft_layers == 0
                                 ? "this model has no multi-token head"
                                 : concat("the multi-token head of ", quote(architecture()), " is not supported");
        return;
    }
    try {
        draft_head_ = graph(sizes_, LayerRange::of_draft_head(sizes_));
    } catch (const Error& error) {
        why_no_draft_head_ = concat("this model's multi-token head cannot run: ", error.what());
    }
}

const Residence& Model::residence_of_draft_head() const {
    if (!draft_head_) fail(Status::invalid_argument, why_no_draft_head_);
    const std::lock_guard lock(draft_mutex_);
    if (draft_residence_) return *draft_residence_;
    for (const UsedWeight& used : weights_of(*draft_head_)) {
        if (used.weight->source) used.weight->source->require_unchanged();
    }
    return *(draft_residence_ = residence().extend(*draft_head_));
}

void Model::check_source() const {
    for (const MappedFile* source : needed_sources_) source->require_unchanged();
}

Graph Model::graph(const Hyperparameters& sizes, LayerRange range) const {
    return build_graph(keys_, sizes, weights_, range);
}

} // namespace llama
