// exp and log from IEEE arithmetic alone. Those of C libraries differ in the last bit, which could change a draw.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace llama::sampling {

// e^-x for x from 0 to 87, within 3e-7 of it. It has no branches, so loops over it vectorize.
inline float exp_of_minus(float x) {
    constexpr float ln2_high = 0.693359375f; // few bits, so that its multiples are exact
    constexpr float ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);
    const int32_t halvings = static_cast<int32_t>(x * std::numbers::log2e_v<float> + 0.5f);
    const float n = static_cast<float>(halvings);
    const float r = (n * ln2_high - x) + n * ln2_low;
    const float series = 1 + r * (1 + r * (0.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720))))));
    return series * std::bit_cast<float>((127 - halvings) << 23);
}

// The natural logarithm of a positive, finite x, as 2 atanh((m - 1) / (m + 1)) of its mantissa.
inline double natural_log(double x) {
    int exponent = 0;
    double mantissa = std::frexp(x, &exponent);
    if (mantissa < std::numbers::sqrt2 / 2) {
        mantissa *= 2;
        --exponent;
    }
    const double z = (mantissa - 1) / (mantissa + 1);
    double series = 0;
    for (int odd = 19; odd > 0; odd -= 2) series = series * (z * z) + 1.0 / odd;
    return 2 * z * series + exponent * std::numbers::ln2;
}

} // namespace llama::sampling
