#include "model/architecture.h"

#include <algorithm>

#include "base/error.h"

namespace llama {
namespace {

constexpr Architecture architectures[] = {
    {"llama", {"llama", "mistral"}, build_llama},
    {"granite", {"granite"}, build_granite},
    {"granitemoe", {"granitemoe"}, build_granite},
};

const Architecture& architecture_named(std::string_view name) {
    std::string known;
    for (const Architecture& architecture : architectures) {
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

const Architecture* architecture_for_checkpoint(std::string_view model_type) {
    for (const Architecture& architecture : architectures) {
        if (!model_type.empty() && std::ranges::count(architecture.model_types, model_type) > 0) return &architecture;
    }
    return nullptr;
}

Graph build_graph(const ArchitectureKeys& keys, const Hyperparameters& sizes, WeightSource& weights, LayerRange range) {
    Decoder decoder(keys, sizes, weights, range);
    architecture_named(keys.architecture()).build(decoder);
    return std::move(decoder.graph);
}

std::vector<TensorSpec> layout_of(const gguf::Metadata& metadata) {
    const ArchitectureKeys keys = supported_keys(metadata);
    const std::vector<std::string>* tokens = metadata.texts("tokenizer.ggml.tokens");
    const Hyperparameters sizes(keys, tokens ? static_cast<int>(tokens->size()) : 0);
    LayoutRecorder recorder;
    build_graph(keys, sizes, recorder, {0, sizes.n_layer});
    return std::move(recorder.specs);
}

} // namespace llama
