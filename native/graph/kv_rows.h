// The types that a KV cache may have. A head's key or value is one row of such a type, as in a GGUF file.
#pragma once

#include "quant/type.h"

namespace llama {

inline bool is_kv_type(Type type) { return type == Type::f16 || type == Type::q8_0 || type == Type::q4_0; }

// Plain rounding, which is quick and cannot fail: a value too large for a half saturates, and a NaN stays one.
void encode_kv_row(Type type, const float* values, int count, std::byte* row);

} // namespace llama
