// The vector operations that kernels are written in, for the tier that the build names in LLAMA_TIER. Arithmetic
// uses the compiler's vector operators; each tier's header adds what those cannot say.
//
// Everything here is private to its translation unit, and kernels call no inline code of the standard library:
// the linker keeps one copy of a shared inline function, and it might be the AVX-512 one.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(LLAMA_TIER_avx512) || defined(LLAMA_TIER_avx512bw)
#include "backends/cpu/simd/avx512.h"
#elif defined(LLAMA_TIER_avx2) || defined(LLAMA_TIER_avxvnni)
#include "backends/cpu/simd/avx2.h"
#elif defined(LLAMA_TIER_dotprod) || defined(LLAMA_TIER_i8mm)
#include "backends/cpu/simd/neon.h"
#else
#include "backends/cpu/simd/baseline.h"
#endif

#define LLAMA_NO_UNROLL _Pragma("GCC unroll 1")
#ifdef LLAMA_SANITIZED // With a check at each load, unrolled tiles take minutes to compile.
#define LLAMA_UNROLL LLAMA_NO_UNROLL
#else
#define LLAMA_UNROLL _Pragma("GCC unroll 16")
#endif

namespace llama::cpu {
namespace {

using Unsigned = uint32_t __attribute__((vector_size(sizeof(Ints))));
using Shorts = int16_t __attribute__((vector_size(sizeof(Ints))));

template <class T>
constexpr T lesser(T a, T b) {
    return a < b ? a : b;
}

template <class T>
constexpr T greater(T a, T b) {
    return a > b ? a : b;
}

template <class T>
T load(const void* from) {
    T value;
    __builtin_memcpy(&value, from, sizeof value);
    return value;
}

template <class T>
void store(void* to, T value) {
    __builtin_memcpy(to, &value, sizeof value);
}

// For the end of a row, where fewer than `lanes` floats may be left. The missing ones are zero.
inline Floats load_up_to(const float* from, int count) {
    if (count >= lanes) [[likely]]
        return load<Floats>(from);
    float some[lanes] = {};
    __builtin_memcpy(some, from, count * sizeof(float));
    return load<Floats>(some);
}

template <class Element, class Vector>
void store_up_to(Element* to, Vector value, int count) {
    if (count >= lanes) [[likely]]
        return store(to, value);
    Element all[lanes];
    store(all, value);
    __builtin_memcpy(to, all, count * sizeof(Element));
}

inline Floats splat(float value) { return value - Floats{}; }
inline Ints splat(int32_t value) { return value + Ints{}; }
inline Ints splat_word(const void* from) { return splat(load<int32_t>(from)); }
inline Floats to_floats(Ints ints) { return __builtin_convertvector(ints, Floats); }
inline Floats as_floats(Ints bits) { return reinterpret_cast<Floats>(bits); }
inline Ints as_ints(Floats floats) { return reinterpret_cast<Ints>(floats); }

// Bytes `first` and `first` + 2 of each lane, as its two 16-bit halves.
inline Ints bytes_apart(Ints words, int first) { return words >> 8 * first & 0x00ff00ff; }
inline Ints signed_bytes_apart(Ints words, int first) {
    return reinterpret_cast<Ints>(reinterpret_cast<Shorts>(words << (8 - 8 * first)) >> 8);
}

inline Ints lane_numbers() {
    static constexpr int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load<Ints>(numbers);
}

// Combines a vector's lanes, halves first.
template <class Vector, class Combine>
auto reduce(Vector vector, Combine combine) {
    if constexpr (sizeof vector == 64) {
        return reduce(combine(__builtin_shufflevector(vector, vector, 0, 1, 2, 3, 4, 5, 6, 7),
                              __builtin_shufflevector(vector, vector, 8, 9, 10, 11, 12, 13, 14, 15)),
                      combine);
    } else if constexpr (sizeof vector == 32) {
        return reduce(combine(__builtin_shufflevector(vector, vector, 0, 1, 2, 3),
                              __builtin_shufflevector(vector, vector, 4, 5, 6, 7)),
                      combine);
    } else {
        vector = combine(vector, __builtin_shufflevector(vector, vector, 2, 3, 0, 1));
        return combine(vector, __builtin_shufflevector(vector, vector, 1, 0, 3, 2))[0];
    }
}

auto sum_of(auto vector) {
    return reduce(vector, [](auto a, auto b) { return a + b; });
}

auto max_of(auto vector) {
    return reduce(vector, [](auto a, auto b) { return greater(a, b); });
}

// e^x to about two units in the last place. It is exactly 0 below -80, which keeps subnormals out of what follows,
// and stays finite above 88.
inline Floats exponential(Floats x) {
    const Floats limited = x > 88.0f ? splat(88.0f) : x;
    // x = n ln 2 + r. Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
    const Floats rounder = splat(0x1.8p23f);
    const Floats shifted = fma(limited, splat(1.44269504f), rounder);
    const Floats n = shifted - rounder;
    const Floats r = fma(n, splat(2.12194440e-4f), fma(n, splat(-0.693359375f), limited));

    Floats series = splat(1.0f / 720);
    for (constexpr float terms[] = {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1}; const float term : terms) {
        series = fma(series, r, splat(term));
    }
    const Floats power_of_two = as_floats((as_ints(shifted) + 127) << 23);
    return x < -80.0f ? Floats{} : series * power_of_two;
}

} // namespace
} // namespace llama::cpu
