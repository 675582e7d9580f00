#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "model/decoder.h"

namespace llama {

struct Architecture {
    const char* name;                            // general.architecture
    std::array<std::string_view, 2> model_types; // the checkpoints that convert to it, by their config.json
    void (*build)(Decoder&);
};

// One file each in model/arch.
void build_llama(Decoder& decoder);
void build_granite(Decoder& decoder);

// Throws unless the metadata names an architecture that is built in.
ArchitectureKeys supported_keys(const gguf::Metadata& metadata);
const Architecture* architecture_for_checkpoint(std::string_view model_type);

Graph build_graph(const ArchitectureKeys& keys, const Hyperparameters& sizes, WeightSource& weights, LayerRange range);

// Every tensor that a model with this metadata has or may have.
std::vector<TensorSpec> layout_of(const gguf::Metadata& metadata);

} // namespace llama
