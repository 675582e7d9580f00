#include "model/model.h"

#include "base/error.h"
#include "base/log.h"
#include "model/architecture.h"

namespace llama {

Model::Model(const gguf::File& file, int n_tokens, const Backend& backend, LoadOptions options, bool check_values)
    : keys_(supported_keys(file.metadata)), sizes_(keys_, n_tokens), weights_(file) {
    if (const int64_t parts = file.metadata.integer("split.count").value_or(1); parts > 1) {
        fail(Status::unsupported, "this is one of ", parts, " parts of a split model, which must be merged first");
    }
    if (file.tensors().empty())
        fail(Status::bad_format, "there are no weights in it; only its vocabulary can be loaded");

    const Graph whole = graph(sizes_, {0, sizes_.n_layer});
    weights_.require_all_used();
    if (check_values) weights_.require_finite();

    options.source = file.mapping().get();
    residence_ = backend.load(whole, options);
    log(LogLevel::info, "loaded ", sizes_.n_layer, " ", keys_.architecture(), " layers on ", backend.description());
}

Graph Model::graph(const Hyperparameters& sizes, LayerRange range) const {
    return build_graph(keys_, sizes, weights_, range);
}

} // namespace llama
