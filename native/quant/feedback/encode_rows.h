#pragma once

#include "quant/feedback/rounder.h"

namespace llama::feedback {

// Encodes up to 32 rows of the stretch of columns that `feedback` covers. Their values lie one row after another,
// and their blocks go `stride` bytes apart. The type must have a rounder, and the feedback's grouping must keep its
// blocks and groups together. Throws as the type's plain encoder does.
void encode_rows(Type type, const Feedback& feedback, std::span<const float> values, std::byte* out, size_t stride);

} // namespace llama::feedback
