#pragma once

#include <vector>

#include "gguf/file.h"
#include "model/decoder.h"
#include "model/quantize/mixes.h"

namespace llama {

// A model's graph without its weights, which is enough to plan its memory and count its work.
class Outline {
public:
    // The tensors are checked as loading checks them, and their data is never read.
    explicit Outline(gguf::File header);
    Outline(const Outline&) = delete;
    Outline& operator=(const Outline&) = delete;

    // The header that a checkpoint with these settings converts to, in F16.
    static gguf::File header_of_checkpoint(const gguf::Metadata& settings);

    const std::string& architecture() const { return keys_.architecture(); }
    const Hyperparameters& sizes() const { return sizes_; }
    const Graph& graph() const { return graph_; }
    // What the graph points to.
    std::span<Weight> weights() { return weights_; }

    // Gives the tensors the types that quantizing would. Null: those of the header.
    void use_mix(const Mix* mix, bool pure = false);
    // Of all the tensors as they now are, with those that the graph does not use.
    size_t tensor_bytes() const { return tensor_bytes_; }

    int64_t n_params() const;
    // Without the experts that a token does not choose.
    int64_t n_active_params() const;

private:
    gguf::File header_;
    ArchitectureKeys keys_;
    Hyperparameters sizes_;
    std::vector<Weight> weights_;   // by tensor. Those that the graph does not use have no name
    std::vector<TensorSite> sites_; // likewise, once a mix has been used
    Graph graph_;
    size_t tensor_bytes_ = 0;
};

} // namespace llama
