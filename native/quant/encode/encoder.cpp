#include "quant/encode/encoder.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "quant/blocks.h"
#include "quant/encode/codebook.h"
#include "quant/half.h"

namespace llama {
namespace {

void check_range(const float* values, size_t count, float limit, const char* type) {
    const float* bad = std::find_if(values, values + count, [limit](float v) { return !(std::fabs(v) <= limit); });
    if (bad != values + count) fail(Status::invalid_argument, "the value ", *bad, " cannot be stored as ", type);
}

template <uint16_t narrow(float)>
void encode_16_bit(const float* values, std::byte* out, size_t count) {
    for (size_t i = 0; i < count; ++i) {
        const uint16_t bits = narrow(values[i]);
        std::memcpy(out + i * sizeof bits, &bits, sizeof bits);
    }
}

void encode_f32(const float* values, const float*, std::byte* out, size_t count) {
    check_range(values, count, std::numeric_limits<float>::max(), "F32");
    std::memcpy(out, values, count * sizeof(float));
}

void encode_f16(const float* values, const float*, std::byte* out, size_t count) {
    check_range(values, count, half_max, "F16");
    encode_16_bit<float_to_half>(values, out, count);
}

void encode_bf16(const float* values, const float*, std::byte* out, size_t count) {
    check_range(values, count, bfloat_to_float(0x7f7f), "BF16");
    encode_16_bit<float_to_bfloat>(values, out, count);
}

void encode_q8_0(const float* values, const float*, std::byte* out, size_t count) {
    check_range(values, count, half_max * 127, "Q8_0");
    for (const float* end = values + count; values != end; values += 32, out += sizeof(blocks::Q8_0)) {
        float largest = 0;
        for (int i = 0; i < 32; ++i) largest = std::max(largest, std::fabs(values[i]));

        const float scale = largest / 127;
        blocks::Q8_0 block{float_to_half(scale), {}};
        if (block.scale != 0) {
            // Halves round away from zero. In double the sum is exact, and the loop needs no library call.
            const float inverse = 1 / scale;
            for (int i = 0; i < 32; ++i) {
                const double scaled = values[i] * inverse;
                block.values[i] = static_cast<int8_t>(scaled + std::copysign(0.5, scaled));
            }
        }
        std::memcpy(out, &block, sizeof block);
    }
}

} // namespace

Encoder encoder_for(Type type) {
    switch (type) {
    case Type::f32: return encode_f32;
    case Type::f16: return encode_f16;
    case Type::bf16: return encode_bf16;
    case Type::q8_0: return encode_q8_0;
    default: return codebook_encoder_for(type);
    }
}

} // namespace llama
