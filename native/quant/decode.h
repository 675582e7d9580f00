// Each block format's meaning, stated plainly. The vector kernels are tested against these.
#pragma once

#include <bit>
#include <cmath>

#include "quant/blocks.h"
#include "quant/codebooks.h"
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

// The i-th of a row of fields that are `bits` wide and do not cross bytes.
inline int field(const uint8_t* bytes, int bits, int i) {
    return bytes[i * bits / 8] >> i * bits % 8 & ((1 << bits) - 1);
}

inline int pair(const uint8_t (&pairs)[64], int i) { return pairs[i / 128 * 32 + i % 32] >> i % 128 / 32 * 2 & 3; }

// out[i] = scale_of(i's group) * level(i)
inline void decode_levels(int size, int group_size, float* out, auto scale_of, auto level) {
    for (int g = 0; g < size / group_size; ++g) {
        const float scale = scale_of(g);
        for (int i = g * group_size; i < (g + 1) * group_size; ++i) out[i] = scale * static_cast<float>(level(i));
    }
}

inline void decode(const Q2_K& block, float* out) {
    const float scale = half_to_float(block.scale), minimum_scale = half_to_float(block.minimum_scale);
    decode_levels(
        256, 16, out, [&](int g) { return scale * (block.groups[g] & 15); },
        [&](int i) { return pair(block.pairs, i); });
    for (int i = 0; i < 256; ++i) out[i] -= minimum_scale * (block.groups[i / 16] >> 4);
}

inline void decode(const Q3_K& block, float* out) {
    const auto scale_of = [&](int g) {
        const int low = block.groups[g % 8] >> g / 8 * 4 & 15, top = block.groups[8 + g % 4] >> g / 4 * 2 & 3;
        return half_to_float(block.scale) * ((low | top << 4) - 32);
    };
    decode_levels(256, 16, out, scale_of,
                  [&](int i) { return (pair(block.pairs, i) | (block.third_bits[i % 32] >> i / 32 & 1) << 2) - 4; });
}

inline void decode(const IQ4_NL& block, float* out) {
    decode_levels(
        32, 32, out, [&](int) { return half_to_float(block.scale); },
        [&](int i) { return codebooks::iq4_levels[nibble(block.nibbles, i)]; });
}

inline void decode(const IQ4_XS& block, float* out) {
    const auto scale_of = [&](int g) {
        return half_to_float(block.scale) *
               ((field(block.group_nibbles, 4, g) | (block.group_top_bits >> 2 * g & 3) << 4) - 32);
    };
    decode_levels(256, 32, out, scale_of,
                  [&](int i) { return codebooks::iq4_levels[nibble(block.nibbles[i / 32], i % 32)]; });
}

inline void decode(const MXFP4& block, float* out) {
    decode_levels(
        32, 32, out, [&](int) { return std::ldexp(1.0f, block.exponent - 128); },
        [&](int i) { return codebooks::fp4_levels[nibble(block.nibbles, i)]; });
}

// E4M3's NaN counts as zero.
inline float e4m3_to_float(uint8_t bits) {
    const int exponent = bits >> 3 & 15, mantissa = bits & 7;
    if (bits == 0x7f) return 0;
    return exponent == 0 ? mantissa * 0x1p-9f : std::ldexp(8.0f + mantissa, exponent - 10);
}

inline void decode(const NVFP4& block, float* out) {
    decode_levels(
        64, 16, out, [&](int g) { return e4m3_to_float(block.group_scales[g]) / 2; },
        [&](int i) { return codebooks::fp4_levels[block.nibbles[i / 16][i % 8] >> i % 16 / 8 * 4 & 15]; });
}

inline void decode(const TQ2_0& block, float* out) {
    decode_levels(
        256, 256, out, [&](int) { return half_to_float(block.scale); },
        [&](int i) { return pair(block.pairs, i) - 1; });
}

inline void decode(const TQ1_0& block, float* out) {
    const auto digit = [&](int first_byte, int n_bytes, int i) {
        constexpr int powers[] = {1, 3, 9, 27, 81};
        return (block.fractions[first_byte + i % n_bytes] * powers[i / n_bytes] & 255) * 3 >> 8;
    };
    decode_levels(
        256, 256, out, [&](int) { return half_to_float(block.scale); },
        [&](int i) {
            return (i < 160 ? digit(0, 32, i) : i < 240 ? digit(32, 16, i - 160) : digit(48, 4, i - 240)) - 1;
        });
}

inline void decode(const Q1_0& block, float* out) {
    decode_levels(
        128, 128, out, [&](int) { return half_to_float(block.scale); },
        [&](int i) { return 2 * field(block.bits, 1, i) - 1; });
}

inline uint32_t word(const uint8_t (&bytes)[4]) { return std::bit_cast<uint32_t>(bytes); }

inline int with_eighth_sign(unsigned signs) { return (signs & 127) | (std::popcount(signs & 127) & 1) << 7; }

// signs_of(n) gives those of the n-th eight weights.
inline void decode_signed(const codebooks::Codebook& book, float scale, int group_size, float* out, auto group_scale,
                          auto entry, auto signs_of) {
    decode_levels(
        256, group_size, out, [&](int g) { return scale * static_cast<float>(2 * group_scale(g) + 1); },
        [&](int i) {
            return book.weight(entry(i / book.width), i % book.width) * (signs_of(i / 8) >> i % 8 & 1 ? -1 : 1);
        });
}

inline void decode(const IQ2_XXS& block, float* out) {
    decode_signed(
        codebooks::iq2_xxs, half_to_float(block.scale) / 8, 32, out,
        [&](int g) { return word(block.groups[g].signs_and_scale) >> 28; },
        [&](int n) { return block.groups[n / 4].entries[n % 4]; },
        [&](int n) { return with_eighth_sign(word(block.groups[n / 4].signs_and_scale) >> n % 4 * 7); });
}

inline void decode(const IQ2_XS& block, float* out) {
    decode_signed(
        codebooks::iq2_xs, half_to_float(block.scale) / 8, 16, out,
        [&](int g) { return field(block.group_nibbles, 4, g); }, [&](int n) { return block.codes[n] & 511; },
        [&](int n) { return with_eighth_sign(block.codes[n] >> 9); });
}

inline void decode(const IQ2_S& block, float* out) {
    decode_signed(
        codebooks::iq2_s, half_to_float(block.scale) / 8, 16, out,
        [&](int g) { return field(block.group_nibbles, 4, g); },
        [&](int n) { return block.entries[n] | field(block.top_bits, 2, n) << 8; },
        [&](int n) { return block.signs[n]; });
}

inline void decode(const IQ3_XXS& block, float* out) {
    decode_signed(
        codebooks::iq3_xxs, half_to_float(block.scale) / 4, 32, out,
        [&](int g) { return word(block.signs_and_scale[g]) >> 28; }, [&](int n) { return block.entries[n]; },
        [&](int n) { return with_eighth_sign(word(block.signs_and_scale[n / 4]) >> n % 4 * 7); });
}

inline void decode(const IQ3_S& block, float* out) {
    decode_signed(
        codebooks::iq3_s, half_to_float(block.scale), 32, out, [&](int g) { return field(block.group_nibbles, 4, g); },
        [&](int n) { return block.entries[n] | field(block.top_bits, 1, n) << 8; },
        [&](int n) { return block.signs[n]; });
}

inline float shifted(int entry, int j, bool lowered) {
    return codebooks::iq1.weight(entry, j) + (lowered ? -0.125f : 0.125f);
}

inline void decode(const IQ1_S& block, float* out) {
    decode_levels(
        256, 32, out, [&](int g) { return half_to_float(block.scale) * (2 * (block.groups[g] >> 12 & 7) + 1); },
        [&](int i) {
            const int group = block.groups[i / 32];
            return shifted(block.entries[i / 8] | (group >> i / 8 % 4 * 3 & 7) << 8, i % 8, group >> 15);
        });
}

inline void decode(const IQ1_M& block, float* out) {
    uint16_t scale = 0;
    for (int i = 0; i < 4; ++i) scale |= block.scales[i] >> 12 << 4 * i;
    decode_levels(
        256, 16, out, [&](int g) { return half_to_float(scale) * (2 * (block.scales[g / 4] >> g % 4 * 3 & 7) + 1); },
        [&](int i) {
            const int top = field(block.top_nibbles, 4, i / 8);
            return shifted(block.entries[i / 8] | (top & 7) << 8, i % 8, top >> 3);
        });
}

} // namespace llama::blocks
