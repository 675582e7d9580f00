// Each block format's meaning, stated plainly. The vector kernels are tested against these.
#pragma once

#include "quant/blocks.h"
#include "quant/half.h"

namespace llama::blocks {

inline int nibble(const uint8_t (&nibbles)[16], int i) { return i < 16 ? nibbles[i] & 15 : nibbles[i - 16] >> 4; }

template <class Block>
int five_bits(const Block& block, int i) {
    return nibble(block.nibbles, i) | (block.fifth_bits[i / 8] >> i % 8 & 1) << 4;
}

inline void decode(const Q4_0& block, float* out) {
    const float scale = half_to_float(block.scale);
    for (int i = 0; i < 32; ++i) out[i] = scale * static_cast<float>(nibble(block.nibbles, i) - 8);
}

inline void decode(const Q4_1& block, float* out) {
    const float scale = half_to_float(block.scale), minimum = half_to_float(block.minimum);
    for (int i = 0; i < 32; ++i) out[i] = scale * static_cast<float>(nibble(block.nibbles, i)) + minimum;
}

inline void decode(const Q5_0& block, float* out) {
    const float scale = half_to_float(block.scale);
    for (int i = 0; i < 32; ++i) out[i] = scale * static_cast<float>(five_bits(block, i) - 16);
}

inline void decode(const Q5_1& block, float* out) {
    const float scale = half_to_float(block.scale), minimum = half_to_float(block.minimum);
    for (int i = 0; i < 32; ++i) out[i] = scale * static_cast<float>(five_bits(block, i)) + minimum;
}

inline void decode(const Q8_0& block, float* out) {
    const float scale = half_to_float(block.scale);
    for (int i = 0; i < 32; ++i) out[i] = scale * block.values[i];
}

// Q4_K and Q5_K. The first four groups' values sit in the low six bits of bytes 0-7. The last four have their low
// nibbles in bytes 8-11, and their top two bits in what bytes 0-7 have left.
template <class Block>
void decode_groups(const Block& block, float* out) {
    const uint8_t* packed = block.groups;
    for (int g = 0; g < 8; ++g) {
        const int group_scale = g < 4 ? packed[g] & 63 : (packed[g + 4] & 15) | packed[g - 4] >> 6 << 4;
        const int group_minimum = g < 4 ? packed[g + 4] & 63 : packed[g + 4] >> 4 | packed[g] >> 6 << 4;
        const float scale = half_to_float(block.scale) * static_cast<float>(group_scale);
        const float minimum = half_to_float(block.minimum_scale) * static_cast<float>(group_minimum);
        for (int i = 0; i < 32; ++i) {
            int q = block.nibbles[g / 2 * 32 + i] >> g % 2 * 4 & 15;
            if constexpr (requires { block.fifth_bits; }) q |= (block.fifth_bits[i] >> g & 1) << 4;
            out[g * 32 + i] = scale * static_cast<float>(q) - minimum;
        }
    }
}

inline void decode(const Q4_K& block, float* out) { decode_groups(block, out); }
inline void decode(const Q5_K& block, float* out) { decode_groups(block, out); }

inline void decode(const Q6_K& block, float* out) {
    const float scale = half_to_float(block.scale);
    for (int i = 0; i < 256; ++i) {
        const int half = i / 128, run = i % 128 / 32;
        const int low = block.nibbles[half * 64 + i % 64] >> run / 2 * 4 & 15;
        const int top = block.top_bits[half * 32 + i % 32] >> run * 2 & 3;
        out[i] = scale * block.group_scales[i / 16] * static_cast<float>((low | top << 4) - 32);
    }
}

} // namespace llama::blocks
