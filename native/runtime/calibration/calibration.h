// Quantizing with a text to go by.
#pragma once

#include <optional>

#include "model/quantize/quantize.h"
#include "runtime/calibration/layer_inputs.h"

namespace llama {

struct CalibrationText {
    std::span<const int32_t> tokens; // whole chunks
    int chunk_size;
};

class Calibration {
public:
    // The model and the text must outlive it.
    Calibration(const gguf::File& model, CalibrationText text, const QuantizeRun& run);

    // Its tensors come in the order in which the model uses them. Unless `max_bytes` is 0, it replaces the mix.
    QuantizePlan plan(QuantizeOptions options, uint64_t max_bytes);
    void write(const QuantizePlan& plan, const std::string& path);

private:
    void fit_to_size(QuantizeOptions& options, uint64_t max_bytes);
    std::span<const std::byte> encoded(const QuantizePlan& plan, const QuantizePlan::Step& step);

    const gguf::File& model_;
    const CalibrationText text_;
    const QuantizeRun run_;
    float done_ = 0; // of all the work
    Workers workers_;
    const Reader reader_;
    std::map<std::string, int> layers_; // by tensor: the first that multiplies by it, or else that uses it

    // While writing.
    Passage passage_;
    int next_layer_ = 0;
    std::optional<LayerInputs> inputs_;
    std::map<std::string, EncodedTensor> waiting_; // made along with one that has been written
    Buffer current_;
};

} // namespace llama
