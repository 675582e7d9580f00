// The block formats as GGUF stores them. `size` is the weights in a block; scales and minimums are IEEE halves.
#pragma once

#include <cstdint>

namespace llama::blocks {

// weight = scale * (q - 8). Byte i holds weight i in its low nibble and weight i + 16 in its high one.
struct Q4_0 {
    static constexpr int size = 32;
    uint16_t scale;
    uint8_t nibbles[16];
};

// weight = scale * q + minimum
struct Q4_1 {
    static constexpr int size = 32;
    uint16_t scale;
    uint16_t minimum;
    uint8_t nibbles[16];
};

// weight = scale * (q - 16). Bit i of fifth_bits belongs to weight i.
struct Q5_0 {
    static constexpr int size = 32;
    uint16_t scale;
    uint8_t fifth_bits[4];
    uint8_t nibbles[16];
};

// weight = scale * q + minimum
struct Q5_1 {
    static constexpr int size = 32;
    uint16_t scale;
    uint16_t minimum;
    uint8_t fifth_bits[4];
    uint8_t nibbles[16];
};

// weight = scale * q
struct Q8_0 {
    static constexpr int size = 32;
    uint16_t scale;
    int8_t values[32];
};

// Eight groups of 32: weight = scale * group scale * q - minimum_scale * group minimum, with both group values in
// six bits. Each 32 bytes of nibbles hold two groups, the first in the low nibbles.
struct Q4_K {
    static constexpr int size = 256;
    uint16_t scale;
    uint16_t minimum_scale;
    uint8_t groups[12];
    uint8_t nibbles[128];
};

// As Q4_K. Bit g of fifth_bits[i] belongs to weight i of group g.
struct Q5_K {
    static constexpr int size = 256;
    uint16_t scale;
    uint16_t minimum_scale;
    uint8_t groups[12];
    uint8_t fifth_bits[32];
    uint8_t nibbles[128];
};

// Sixteen groups of 16: weight = scale * group scale * (q - 32). Each half of the block has 64 bytes of nibbles (the
// low ones first) and 32 bytes of top bits (two for each of four runs of 32 weights).
struct Q6_K {
    static constexpr int size = 256;
    uint8_t nibbles[128];
    uint8_t top_bits[64];
    int8_t group_scales[16];
    uint16_t scale;
};

// Sixteen groups of 16: weight = scale * group scale * q - minimum_scale * group minimum, with a group's scale in the
// low nibble of its byte. Each 32 bytes of pairs hold four runs of 32 weights, the first in the lowest two bits.
struct Q2_K {
    static constexpr int size = 256;
    uint8_t groups[16];
    uint8_t pairs[64];
    uint16_t scale;
    uint16_t minimum_scale;
};

// Sixteen groups of 16: weight = scale * (group scale - 32) * (q - 4). Pairs are as in Q2_K, and bit r of third_bits[i]
// belongs to weight i of run r. Group g has a nibble in byte g % 8, and two top bits in byte 8 + g % 4.
struct Q3_K {
    static constexpr int size = 256;
    uint8_t third_bits[32];
    uint8_t pairs[64];
    uint8_t groups[12];
    uint16_t scale;
};

// weight = scale * iq4_levels[q], with nibbles as in Q4_0.
struct IQ4_NL {
    static constexpr int size = 32;
    uint16_t scale;
    uint8_t nibbles[16];
};

// Eight groups as in IQ4_NL: weight = scale * (group scale - 32) * iq4_levels[q].
struct IQ4_XS {
    static constexpr int size = 256;
    uint16_t scale;
    uint16_t group_top_bits;
    uint8_t group_nibbles[4];
    uint8_t nibbles[8][16];
};

// weight = 2^(exponent - 128) * fp4_levels[q], with nibbles as in Q4_0.
struct MXFP4 {
    static constexpr int size = 32;
    uint8_t exponent;
    uint8_t nibbles[16];
};

// Four groups of 16: weight = group scale / 2 * fp4_levels[q], with scales in unsigned E4M3. A group's byte i holds its
// weights i and i + 8.
struct NVFP4 {
    static constexpr int size = 64;
    uint8_t group_scales[4];
    uint8_t nibbles[4][8];
};

// weight = scale * (q - 1), with pairs as in Q2_K.
struct TQ2_0 {
    static constexpr int size = 256;
    uint8_t pairs[64];
    uint16_t scale;
};

// weight = scale * (q - 1). A byte is a fraction of 256 whose digits in base 3 are the q. The first 32 bytes give five
// runs of 32 weights, the next 16 five runs of 16, and the last four give four runs of four.
struct TQ1_0 {
    static constexpr int size = 256;
    uint8_t fractions[52];
    uint16_t scale;
};

// weight = scale if its bit is set, or else -scale.
struct Q1_0 {
    static constexpr int size = 128;
    uint16_t scale;
    uint8_t bits[16];
};

// The codebook formats. Unless it says otherwise, each has weight = scale * (2 * group scale + 1) * the codebook's,
// times a constant, and negated where its sign bit is set. Where eight weights have seven sign bits, the eighth makes
// their number even. Fields narrower than a byte are packed from the lowest bit up.

// Groups of 32, over 8. A group's last word is four sets of seven signs, then its scale.
struct IQ2_XXS {
    static constexpr int size = 256;
    uint16_t scale;
    struct {
        uint8_t entries[4];
        uint8_t signs_and_scale[4];
    } groups[8];
};

// Groups of 16, over 8. Each code is a nine-bit entry, then seven signs.
struct IQ2_XS {
    static constexpr int size = 256;
    uint16_t scale;
    uint16_t codes[32];
    uint8_t group_nibbles[8];
};

// Groups of 16, over 8. Entries have two more bits in top_bits.
struct IQ2_S {
    static constexpr int size = 256;
    uint16_t scale;
    uint8_t entries[32];
    uint8_t signs[32];
    uint8_t top_bits[8];
    uint8_t group_nibbles[8];
};

// Groups of 32, over 4, each with a word as in IQ2_XXS.
struct IQ3_XXS {
    static constexpr int size = 256;
    uint16_t scale;
    uint8_t entries[64];
    uint8_t signs_and_scale[8][4];
};

// Groups of 32. Entries have one more bit in top_bits.
struct IQ3_S {
    static constexpr int size = 256;
    uint16_t scale;
    uint8_t entries[64];
    uint8_t top_bits[8];
    uint8_t signs[32];
    uint8_t group_nibbles[4];
};

// Groups of 32, with no signs: the codebook's weights are raised by 1/8, or lowered if the shift bit is set. A group's
// 16 bits are three more for each of its entries, three of scale, and the shift.
struct IQ1_S {
    static constexpr int size = 256;
    uint16_t scale;
    uint8_t entries[32];
    uint16_t groups[8];
};

// As IQ1_S, in groups of 16. Each entry has a nibble of three more bits and its own shift. Each of `scales` is four
// three-bit group scales, then a nibble of the block's scale.
struct IQ1_M {
    static constexpr int size = 256;
    uint8_t entries[32];
    uint8_t top_nibbles[16];
    uint16_t scales[4];
};

static_assert(sizeof(Q2_K) == 84 && sizeof(Q3_K) == 110 && sizeof(IQ4_NL) == 18 && sizeof(IQ4_XS) == 136);
static_assert(sizeof(MXFP4) == 17 && sizeof(NVFP4) == 36 && sizeof(TQ2_0) == 66 && sizeof(TQ1_0) == 54);
static_assert(sizeof(Q1_0) == 18 && sizeof(IQ2_XXS) == 66 && sizeof(IQ2_XS) == 74 && sizeof(IQ2_S) == 82);
static_assert(sizeof(IQ3_XXS) == 98 && sizeof(IQ3_S) == 110 && sizeof(IQ1_S) == 50 && sizeof(IQ1_M) == 56);
static_assert(sizeof(Q4_0) == 18 && sizeof(Q4_1) == 20 && sizeof(Q5_0) == 22 && sizeof(Q5_1) == 24);
static_assert(sizeof(Q8_0) == 34 && sizeof(Q4_K) == 144 && sizeof(Q5_K) == 176 && sizeof(Q6_K) == 210);

} // namespace llama::blocks
