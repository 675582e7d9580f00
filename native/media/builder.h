// What a projector's family is written against. An encoder is a few graphs, its stages, each of which turns rows into
// as many rows. Whatever changes their number or order happens between them, on the host, so it needs no ops of its
// own.
#pragma once

#include <deque>
#include <functional>

#include "media/rows.h"
#include "model/decoder.h"

namespace llama::media {

enum class Modality { image, audio };

// How keys and a checkpoint's settings name an encoder, and what the names of its tower's tensors start with.
inline const char* key_name(Modality modality) { return modality == Modality::image ? "vision" : "audio"; }
inline const char* tower_prefix(Modality modality) { return modality == Modality::image ? "v." : "a."; }

// Finds one encoder's settings and tensors, and owns its stages.
class Builder final : WeightSource {
public:
    // It borrows the file and the source. A file that has no tensors stands for one that is being planned.
    Builder(const gguf::File& file, WeightSource& source, Modality modality, bool has_layers);

    // Under "clip.vision." or "clip.audio.".
    std::string key(std::string_view name) const;
    int count(std::string_view name, int lowest, int highest, std::optional<int> fallback = {}) const {
        return keys.count(key(name), lowest, highest, fallback);
    }
    // A tensor's extent as the file has it, for what old files state wrongly or not at all. 0 if it is absent.
    int extent(const Role& role, int layer, int dimension) const;
    // The rows of the matrix that gives the language model's vectors.
    int output_width(const Role& role) const;

    // `compose` takes the decoder's stream from the input to the result. A role is in the tower, so that its name
    // follows "v." or "a.", unless it starts with "mm.".
    const Graph& stage(int input_width, const std::function<void(Decoder&)>& compose);
    const std::deque<Graph>& stages() const { return stages_; }

    // A convolution's kernels as a matrix, which takes the values that they would lie over. Some files store its bias
    // in another shape than a row.
    Linear convolution(const Layer& layer, const Role& role, const Shape& shape, const Shape& bias_shape = {});
    // A tensor's values, a row for each of its last extent. Zeros while a file is being planned.
    Rows values_of(const Weight& weight, int n_rows) const;
    // For a tensor that a file stores in another form than a stage needs.
    const Weight* weight_from(Rows rows, const std::string& name);

    const ArchitectureKeys keys;
    Hyperparameters sizes; // of the tower

private:
    std::string full_name(const std::string& name) const;
    const Weight* find(const TensorSpec& spec) override;
    bool has(const std::string& name) const override { return source_.has(full_name(name)); }
    void ignore(const std::string& prefix) override { source_.ignore(full_name(prefix)); }

    const gguf::File& file_;
    WeightSource& source_;
    const Modality modality_;
    std::deque<Graph> stages_;
    std::deque<Weight> derived_;
    std::deque<Rows> derived_values_;
};

} // namespace llama::media
