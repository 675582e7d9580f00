#pragma once

#include <cstddef>

#include "quant/type.h"

namespace llama {

// Encodes a whole number of blocks. `importance` is null, or holds for each weight the mean square of its input.
// Throws Status::invalid_argument for a value that is not finite or does not fit the type.
using Encoder = void (*)(const float* values, const float* importance, std::byte* blocks, size_t count);

// Null for a type that has none.
Encoder encoder_for(Type type);

} // namespace llama
