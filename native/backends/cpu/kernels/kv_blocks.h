// Turns a quantized page's keys or values into halves, which attention then reads as it would a page of them.
#pragma once

#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/simd.h"

namespace llama::cpu {
namespace {

inline Ints signed_byte(Ints words, int which) { return words << (24 - 8 * which) >> 24; }
inline Ints centred_nibble(Ints words, int which) { return (words >> 4 * which & 15) - 8; }

// A lane is a slot, so each block's scale is a vector too.
[[gnu::flatten]] void expand_keys(Type type, const uint16_t* units, int size, int n_slots, uint16_t* halves) {
    const int n_blocks = (n_slots + lanes - 1) / lanes * (size / 32);
    for (int block = 0; block < n_blocks; ++block, halves += 32 * lanes) {
        const Floats scales = load_halves(units);
        units += lanes;
        const auto put = [&](int dimension, Ints codes) {
            store(halves + dimension * lanes, to_halves(to_floats(codes) * scales));
        };
        for (int d = 0; d < (type == Type::q8_0 ? 32 : 16); d += 2, units += lanes) {
            const Ints words = load_shorts(units);
            if (type == Type::q8_0) {
                put(d, signed_byte(words, 0));
                put(d + 1, signed_byte(words, 1));
            } else {
                LLAMA_UNROLL for (int n = 0; n < 4; ++n) put(d + n / 2 + n % 2 * 16, centred_nibble(words, n));
            }
        }
    }
}

[[gnu::flatten]] void expand_values(Type type, const uint16_t* units, int size, int n_slots, uint16_t* halves) {
    for (int block = 0; block < n_slots * (size / 32); ++block, halves += 32) {
        const auto scale_lanes = to_shorts(splat(int32_t{*units++}));
        const Floats scale = load_halves(&scale_lanes);
        const auto put = [&](int dimension, Ints codes) {
            store(halves + dimension, to_halves(to_floats(codes) * scale));
        };
        for (int d = 0; d < (type == Type::q8_0 ? 32 : 16); d += lanes, units += lanes / 2) {
            const Ints bytes = load_bytes(units);
            if (type == Type::q8_0) {
                put(d, signed_byte(bytes, 0));
            } else {
                put(d, centred_nibble(bytes, 0));
                put(d + 16, centred_nibble(bytes, 1));
            }
        }
    }
}

} // namespace
} // namespace llama::cpu
