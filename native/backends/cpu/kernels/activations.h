#pragma once

#include "backends/cpu/simd/simd.h"
#include "graph/constants.h"

namespace llama::cpu {
namespace {

// x * sigmoid(y)
inline Floats times_sigmoid(Floats x, Floats y) { return x / (1.0f + exponential(-y)); }
inline Floats logistic(Floats x) { return times_sigmoid(splat(1.0f), x); }

// log(1 + e^x) = max(x, 0) + 2 atanh(z), where z = e^-|x| / (2 + e^-|x|) is at most a third.
inline Floats softplus(Floats x) {
    const Floats small = exponential(lesser(x, -x));
    const Floats z = small / (2.0f + small);
    Floats series = splat(2.0f / 13);
    for (constexpr float terms[] = {2.0f / 11, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3, 2}; const float term : terms) {
        series = fma(series, z * z, splat(term));
    }
    return fma(series, z, greater(x, Floats{}));
}

// The normal distribution's mass below x, within 1e-7, by formula 7.1.26 of Abramowitz and Stegun.
inline Floats normal_below(Floats x) {
    const Floats distance = as_floats(as_ints(x) & 0x7fffffff) * 0.70710678f;
    const Floats t = 1.0f / fma(distance, splat(0.3275911f), splat(1.0f));
    Floats series = splat(1.061405429f);
    for (constexpr float terms[] = {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
         const float term : terms) {
        series = fma(series, t, splat(term));
    }
    const Floats tail = 0.5f * t * series * exponential(-distance * distance);
    return x < 0 ? tail : 1.0f - tail;
}

template <Activation activation>
Floats activate(Floats x) {
    const Floats positive = x < 0 ? Floats{} : x, capped = lesser(splat(7.0f), x);
    switch (activation) {
    case Activation::none: return x;
    case Activation::silu: return times_sigmoid(x, x);
    case Activation::gelu: return x * normal_below(x);
    case Activation::gelu_tanh: return times_sigmoid(x, x * fma(x * x, splat(0.0713548163f), splat(1.59576912f)));
    case Activation::relu: return positive;
    case Activation::relu_squared: return positive * positive;
    case Activation::sigmoid: return logistic(x);
    case Activation::tanh: return times_sigmoid(splat(2.0f), x + x) - 1.0f;
    case Activation::exp: return exponential(x);
    case Activation::clamped_swiglu: return times_sigmoid(capped, capped * 1.702f);
    }
}

// Calls `body` with the activation as its template argument, so that no loop has to branch on it.
void with_activation(Activation activation, auto body) {
    using enum Activation;
    switch (activation) {
    case none: return body.template operator()<none>();
    case silu: return body.template operator()<silu>();
    case gelu: return body.template operator()<gelu>();
    case gelu_tanh: return body.template operator()<gelu_tanh>();
    case relu: return body.template operator()<relu>();
    case relu_squared: return body.template operator()<relu_squared>();
    case sigmoid: return body.template operator()<sigmoid>();
    case tanh: return body.template operator()<tanh>();
    case exp: return body.template operator()<exp>();
    case clamped_swiglu: return body.template operator()<clamped_swiglu>();
    }
}

} // namespace
} // namespace llama::cpu
