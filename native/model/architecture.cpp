#include "model/architecture.h"

#include <algorithm>

#include "base/error.h"
#include "model/arch/families.h"
#include "model/token_count.h"

namespace llama {

#define LLAMA_FAMILY(name)                                                                                             \
    namespace family_##name {                                                                                          \
        Family family();                                                                                               \
    }
LLAMA_FAMILIES
#undef LLAMA_FAMILY

namespace {

const std::vector<Architecture>& architectures() {
    // Never destroyed: another thread may be loading a model while the process exits.
    static const auto& all = *new std::vector([] {
        std::vector<Architecture> list;
#define LLAMA_FAMILY(name) std::ranges::copy(family_##name::family(), std::back_inserter(list));
        LLAMA_FAMILIES
#undef LLAMA_FAMILY
        std::ranges::sort(list, {}, [](const Architecture& entry) { return std::string_view(entry.name); });
        return list;
    }());
    return all;
}

const Architecture& architecture_named(std::string_view name) {
    std::string known;
    for (const Architecture& architecture : architectures()) {
        if (architecture.name == name) return architecture;
        known += concat(known.empty() ? "" : ", ", architecture.name);
    }
    fail(Status::unsupported, "the architecture ", quote(name), " is not supported (these are: ", known, ")");
}

} // namespace

ArchitectureKeys supported_keys(const gguf::Metadata& metadata) {
    ArchitectureKeys keys(metadata);
    architecture_named(keys.architecture());
    return keys;
}

const Architecture& architecture_for_checkpoint(std::string_view model_type) {
    std::string known;
    for (const Architecture& architecture : architectures()) {
        for (const std::string_view type : architecture.model_types) {
            if (type == model_type) return architecture;
            known += concat(known.empty() ? "" : ", ", type);
        }
    }
    fail(Status::unsupported, "the model_type ", quote(model_type), " is not supported (these are: ", known, ")");
}

Graph build_graph(const ArchitectureKeys& keys, const Hyperparameters& sizes, WeightSource& weights, LayerRange range) {
    Decoder decoder(keys, sizes, weights, range);
    architecture_named(keys.architecture()).build(decoder);
    return std::move(decoder.graph);
}

bool states_draft_head(const ArchitectureKeys& keys, const Hyperparameters& sizes) {
    return sizes.n_draft_layers > 0 && architecture_named(keys.architecture()).drafts;
}

std::vector<TensorSpec> layout_of(const gguf::File& file) {
    const ArchitectureKeys keys = supported_keys(file.metadata);
    const Hyperparameters sizes(keys, count_tokens(file.metadata));
    LayoutRecorder recorder(file);
    build_graph(keys, sizes, recorder, {0, sizes.n_layer});
    if (states_draft_head(keys, sizes)) build_graph(keys, sizes, recorder, LayerRange::of_draft_head(sizes));
    return std::move(recorder.specs);
}

} // namespace llama
