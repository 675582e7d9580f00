// Encoders. Each throws Status::invalid_argument for a value that is not finite or does not fit the type.
#pragma once

#include <cstddef>

namespace llama {

void encode_f32(const float* values, std::byte* out, size_t count);
void encode_f16(const float* values, std::byte* out, size_t count);
void encode_bf16(const float* values, std::byte* out, size_t count);
void encode_q8_0(const float* values, std::byte* out, size_t count);

} // namespace llama
