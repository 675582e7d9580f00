#pragma once

#include <vector>

#include "gguf/file.h"
#include "model/quantize/mixes.h"

namespace llama {

// One for each of a model's tensors. Roles come from its architecture, or from names and shapes if that is unknown.
// An embedding table that is also the output matrix has the role of the latter.
std::vector<TensorSite> tensor_sites(const gguf::File& model, bool calibrated);

} // namespace llama
