#pragma once

#include "quant/encode/encoder.h"
#include "quant/feedback/rounder.h"

namespace llama {

// Null for a type that has no codebook. Unlike encoder_for's, these encoders trust their input: values are finite and
// within the type's reach, and importance is finite and not negative.
Encoder codebook_encoder_for(Type type);
feedback::RounderKind codebook_rounder_for(Type type);

} // namespace llama
