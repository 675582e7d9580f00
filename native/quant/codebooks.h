// The fixed tables of the formats whose weights are not evenly spaced.
#pragma once

#include <cstdint>

namespace llama::codebooks {

// What a nibble stands for in IQ4_NL and IQ4_XS, and in MXFP4 and NVFP4 (E2M1 numbers, doubled).
constexpr int8_t iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
constexpr int8_t fp4_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// Each entry gives `width` weights, as indices into `levels`: weight j in byte j % 4, in the low nibble if j < 4.
struct Codebook {
    const uint32_t* entries;
    int size;
    int width;
    int8_t levels[8];

    int weight(int entry, int j) const { return levels[entries[entry] >> (j % 4 * 8 + j / 4 * 4) & 15]; }
};

extern const uint32_t iq1_entries[2048], iq2_xxs_entries[256], iq2_xs_entries[512], iq2_s_entries[1024],
    iq3_xxs_entries[256], iq3_s_entries[512];

constexpr Codebook iq1{iq1_entries, 2048, 8, {-1, 0, 1}};
constexpr Codebook iq2_xxs{iq2_xxs_entries, 256, 8, {8, 25, 43}};
constexpr Codebook iq2_xs{iq2_xs_entries, 512, 8, {8, 25, 43}};
constexpr Codebook iq2_s{iq2_s_entries, 1024, 8, {8, 25, 43}};
constexpr Codebook iq3_xxs{iq3_xxs_entries, 256, 4, {4, 12, 20, 28, 36, 44, 52, 62}};
constexpr Codebook iq3_s{iq3_s_entries, 512, 4, {1, 3, 5, 7, 9, 11, 13, 15}};

} // namespace llama::codebooks
