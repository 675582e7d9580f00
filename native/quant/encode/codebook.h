#pragma once

#include "quant/encode/encoder.h"

namespace llama {

// Null for a type that has no codebook.
Encoder codebook_encoder_for(Type type);

} // namespace llama
