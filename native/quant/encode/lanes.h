// Four floats at a time, which every 64-bit processor offers. Lanes never mix, so results do not depend on neighbours.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>

namespace llama::encode {

inline constexpr int n_lanes = 4;
using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16))); // Also what comparisons give: all ones, or zero.

inline Floats all(float value) { return Floats{value, value, value, value}; }

inline Floats load(const float* values) {
    Floats lanes;
    std::memcpy(&lanes, values, sizeof lanes);
    return lanes;
}

// Against a constant, GCC turns the plain forms into four instructions.
#ifdef __SSE__
inline Floats min(Floats a, Floats b) { return __builtin_ia32_minps(a, b); }
inline Floats max(Floats a, Floats b) { return __builtin_ia32_maxps(a, b); }
#else
inline Floats min(Floats a, Floats b) { return a < b ? a : b; }
inline Floats max(Floats a, Floats b) { return a > b ? a : b; }
#endif

inline Floats clamp(Floats value, float lowest, float highest) { return min(max(value, all(lowest)), all(highest)); }
inline Floats keep_bits(Floats value, int32_t mask) { return std::bit_cast<Floats>(std::bit_cast<Ints>(value) & mask); }
inline Floats abs(Floats value) { return keep_bits(value, INT32_MAX); }
inline Ints truncate(Floats value) { return __builtin_convertvector(value, Ints); }

inline Floats with_sign(Floats magnitude, Floats sign) {
    return std::bit_cast<Floats>(std::bit_cast<Ints>(magnitude) | (std::bit_cast<Ints>(sign) & INT32_MIN));
}

// Zero where the divisor is zero or nearly so.
inline Floats divide(Floats a, Floats b) { return abs(b) >= 0x1p-126f ? a / b : Floats{}; }
inline Floats inverse(Floats value) { return divide(all(1), value); }

// For magnitudes below 2^22: floats as large as the sum have no fractions.
inline Floats round(Floats value) { return value + 0x1.8p23f - 0x1.8p23f; }

// Rounds a magnitude to a small float with this many bits after the point, and this smallest normal value.
template <int fraction_bits>
Floats round_to_precision(Floats magnitude, float smallest_normal) {
    const Floats binade = max(keep_bits(magnitude, 0x7f800000), all(smallest_normal));
    const Floats shifter = binade * static_cast<float>(1 << (23 - fraction_bits));
    return magnitude + shifter - shifter;
}

inline float sum_of(Floats value) { return (value[0] + value[1]) + (value[2] + value[3]); }
inline float largest_of(Floats value) { return std::max({value[0], value[1], value[2], value[3]}); }

// The first, where several are equal.
inline int least_lane(Floats values) {
    int least = 0;
    for (int lane = 1; lane < n_lanes; ++lane) least = values[lane] < values[least] ? lane : least;
    return least;
}

// Element i of each of four rows becomes out[i].
inline void transpose(const float* const (&rows)[n_lanes], int length, Floats* out) {
    for (int i = 0; i < length; i += 4) {
        const Floats a = load(rows[0] + i), b = load(rows[1] + i), c = load(rows[2] + i), d = load(rows[3] + i);
        const Floats ab01{a[0], b[0], a[1], b[1]}, ab23{a[2], b[2], a[3], b[3]};
        const Floats cd01{c[0], d[0], c[1], d[1]}, cd23{c[2], d[2], c[3], d[3]};
        out[i] = Floats{ab01[0], ab01[1], cd01[0], cd01[1]};
        out[i + 1] = Floats{ab01[2], ab01[3], cd01[2], cd01[3]};
        out[i + 2] = Floats{ab23[0], ab23[1], cd23[0], cd23[1]};
        out[i + 3] = Floats{ab23[2], ab23[3], cd23[2], cd23[3]};
    }
}

} // namespace llama::encode
