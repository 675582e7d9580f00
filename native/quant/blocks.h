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

static_assert(sizeof(Q4_0) == 18 && sizeof(Q4_1) == 20 && sizeof(Q5_0) == 22 && sizeof(Q5_1) == 24);
static_assert(sizeof(Q8_0) == 34 && sizeof(Q4_K) == 144 && sizeof(Q5_K) == 176 && sizeof(Q6_K) == 210);

} // namespace llama::blocks
