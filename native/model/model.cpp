#include "model/model.h"

#include "base/error.h"
#include "base/log.h"
#include "model/architecture.h"

namespace llama {

Model::Model(const gguf::File& file, int n_tokens, const Backend& backend, const LoadOptions& options,
             bool check_values)
    : keys_(supported_keys(file.metadata)), sizes_(keys_, n_tokens), weights_(file) {
    if (file.tensors().empty())
        fail(Status::bad_format, "there are no weights in it; only its vocabulary can be loaded");

    whole_ = graph(sizes_, {0, sizes_.n_layer});
    weights_.require_all_used();
    if (check_values) weights_.require_finite();

    residence_ = backend.load(whole_, options);
    if (residence_->reads_source()) {
        for (const UsedWeight& used : weights_of(whole_)) {
            if (used.weight->source) needed_sources_.insert(used.weight->source);
        }
    }
    log(LogLevel::info, "loaded ", sizes_.n_layer, " ", keys_.architecture(), " layers on ", backend.description());
}

void Model::check_source() const {
    for (const MappedFile* source : needed_sources_) source->require_unchanged();
}

Graph Model::graph(const Hyperparameters& sizes, LayerRange range) const {
    return build_graph(keys_, sizes, weights_, range);
}

} // namespace llama
