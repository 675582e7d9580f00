// IEEE half and bfloat16, to and from float. Narrowing rounds to nearest, ties to even.
#pragma once

#include <bit>
#include <cstdint>

namespace llama {

inline constexpr float half_max = 65504.0f;

inline float half_to_float(uint16_t half) {
    const uint32_t sign = uint32_t{half & 0x8000u} << 16;
    const uint32_t magnitude = half & 0x7fffu;
    uint32_t bits;
    if (magnitude >= 0x7c00) {
        bits = magnitude << 13 | 0x7f800000;
    } else if (magnitude >= 0x0400) {
        bits = (magnitude << 13) + ((127 - 15) << 23);
    } else {
        bits = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
    }
    return std::bit_cast<float>(sign | bits);
}

inline uint16_t float_to_half(float value) {
    const uint32_t bits = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = bits & 0x7fffffff;
    uint32_t half;
    if (magnitude > 0x7f800000) {
        half = 0x7e00;
    } else if (magnitude >= std::bit_cast<uint32_t>(65520.0f)) {
        half = 0x7c00;
    } else if (magnitude >= std::bit_cast<uint32_t>(0x1p-14f)) {
        half = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    } else {
        // Floats next to 0.5 are as far apart as subnormal halves, so the addition does the rounding.
        half = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) - std::bit_cast<uint32_t>(0.5f);
    }
    return static_cast<uint16_t>((bits >> 16 & 0x8000) | half);
}

inline float bfloat_to_float(uint16_t bfloat) { return std::bit_cast<float>(uint32_t{bfloat} << 16); }

// For finite values.
inline uint16_t float_to_bfloat(float value) {
    const uint32_t bits = std::bit_cast<uint32_t>(value);
    return static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

} // namespace llama
