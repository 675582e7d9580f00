// Rows of floats, and the curves applied to them. The twins share this.
#pragma once

DEVICE float* row_of(Rows rows, uint row) { return (float*)(rows.data + Address(row) * rows.stride * 4); }

DEVICE float value_or(Rows rows, uint row, uint column, float otherwise) {
    if (rows.data == 0) return otherwise;
    return row_of(rows, row)[column];
}

DEVICE float element_or(Address floats, uint i, float otherwise) {
    if (floats == 0) return otherwise;
    return ((float*)floats)[i];
}

// These stay finite however large x is, which a driver's own need not.
DEVICE float logistic(float x) { return 1.0f / (1.0f + exp(min(-x, 80.0f))); }
DEVICE float squash(float x) {
    const float square = x * x;
    if (square < 0.01f) return x * (1.0f - square * (1.0f / 3 - square * (2.0f / 15)));
    return 2.0f * logistic(2.0f * x) - 1.0f;
}

// Abramowitz and Stegun's 7.1.26, which is good to 1.5e-7.
DEVICE float normal_probability(float x) {
    const float z = abs(x) * 0.70710678f, t = 1.0f / (1.0f + 0.3275911f * z);
    const float series =
        0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
    const float tail = 0.5f * t * series * exp(-z * z);
    return x < 0.0f ? tail : 1.0f - tail;
}

DEVICE float activate(Curve curve, float x) {
    switch (curve) {
    case Curve::silu: return x * logistic(x);
    case Curve::gelu: return x * normal_probability(x);
    case Curve::gelu_tanh: return x * logistic(1.59576912f * (x + 0.044715f * x * x * x));
    case Curve::relu: return max(x, 0.0f);
    case Curve::relu_squared: return max(x, 0.0f) * x;
    case Curve::sigmoid: return logistic(x);
    case Curve::tanh: return squash(x);
    case Curve::exp: return exp(x);
    case Curve::clamped_swiglu: return min(x, 7.0f) * logistic(1.702f * min(x, 7.0f));
    default: return x;
    }
}
