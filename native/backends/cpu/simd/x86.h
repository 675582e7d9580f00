// What the AVX2 and AVX-512 tiers share.
#pragma once

// GCC 12 mistakes the intrinsics' deliberately undefined operands for bugs.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

namespace llama::cpu {
namespace {

// Eight entries of a table. On Zen 4 the gather instructions are slower than these loads, each broadcast and blended
// in.
inline __m256i gather_8(const uint32_t* table, const uint32_t* indices) {
    const auto at = [&](int i) { return _mm256_set1_epi32(static_cast<int>(table[indices[i]])); };
    const auto pair = [&](int i) { return _mm256_blend_epi32(at(i), at(i + 1), 0xaa); };
    const auto four = [&](int i) { return _mm256_blend_epi32(pair(i), pair(i + 2), 0xcc); };
    return _mm256_blend_epi32(four(0), four(4), 0xf0);
}

} // namespace
} // namespace llama::cpu
