// Estimates the KL divergence that each type would cost in each tensor, in one walk through the layers.
//
// Each tensor is quantized once, as a probe. Running its own layer with that probe shows how far it moves the hidden
// states, but not how much the layers after it care. So a few copies of the text go on to the end: one with the probes
// of each kind of tensor, and one with those of each band of layers. A factor for each kind and each band is then
// fitted to the divergences that they arrive with. Last, sample rows tell each type's error from the probe's.
#pragma once

#include "runtime/calibration/allocation.h"
#include "runtime/calibration/reader.h"

namespace llama {

using OptionsByTensor = std::map<std::string, TypeOptions>;

// Fills in the losses. The tensors' rows are multiples of 32, and `tokens` holds at least two chunks. `progress` is
// told the share that is done.
void survey(const gguf::File& model, const Reader& reader, std::span<const int32_t> tokens, OptionsByTensor& options,
            Workers& workers, const std::function<void(float)>& progress);

} // namespace llama
