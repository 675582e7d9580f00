// Kernels that work on one token's row.
#pragma once

#include "backends/cpu/kernels.h"
#include "backends/cpu/kernels/activations.h"
#include "quant/half.h"

namespace llama::cpu {
namespace {

[[gnu::flatten]] void elementwise(const ElementwiseRow& row) {
    with_activation(row.activation, [row]<Activation activation> {
        for (int i = 0; i < row.width; i += lanes) {
            const int count = row.width - i;
            Floats result = activate<activation>(load_up_to(row.in + i, count)) * row.scale;
            if (row.factor) result *= load_up_to(row.factor + i, count);
            if (row.residual) result += load_up_to(row.residual + i, count);
            store_up_to(row.out + i, result, count);
        }
    });
}

[[gnu::flatten]] void norm(const NormGroup& group) {
    const auto [in, gain, bias, residual, epsilon, centred, size, out] = group;
    Floats sums{}, squares{};
    for (int i = 0; centred && i < size; i += lanes) sums += load_up_to(in + i, size - i);
    const float mean = centred ? sum_of(sums) / static_cast<float>(size) : 0;
    for (int i = 0; i < size; i += lanes) {
        const Floats x = lane_numbers() < size - i ? load_up_to(in + i, size - i) - mean : Floats{};
        squares = fma(x, x, squares);
        if (gain) __builtin_prefetch(gain + i); // In decoding it comes from memory.
    }
    const float inverse = 1 / __builtin_sqrtf(sum_of(squares) / static_cast<float>(size) + epsilon);
    for (int i = 0; i < size; i += lanes) {
        const int count = size - i;
        Floats result = (load_up_to(in + i, count) - mean) * inverse;
        if (gain) result *= load_up_to(gain + i, count);
        if (bias) result += load_up_to(bias + i, count);
        if (residual) result += load_up_to(residual + i, count);
        store_up_to(out + i, result, count);
    }
}

void rotate(const float* __restrict head, int size, const float* __restrict angles, int n_pairs, bool adjacent,
            float* __restrict out) {
    const auto turn = [&](int i, int x, int y) {
        out[x] = head[x] * angles[i] - head[y] * angles[n_pairs + i];
        out[y] = head[x] * angles[n_pairs + i] + head[y] * angles[i];
    };
    if (adjacent) {
        for (int i = 0; i < n_pairs; ++i) turn(i, 2 * i, 2 * i + 1);
    } else {
        for (int i = 0; i < n_pairs; ++i) turn(i, i, n_pairs + i);
    }
    for (int i = 2 * n_pairs; i < size; ++i) out[i] = head[i];
}

[[gnu::flatten]] void saturate_to_halves(const float* values, int count, uint16_t* out) {
    const Floats limit = splat(half_max);
    for (int i = 0; i < count; i += lanes) {
        // A failed comparison keeps the second operand, so a NaN stays one.
        store_up_to(out + i, to_halves(greater(-limit, lesser(limit, load_up_to(values + i, count - i)))), count - i);
    }
}

[[gnu::flatten]] void mix(const float* results, const float* shares, int n_results, float scale, const float* residual,
                          int width, float* out) {
    for (int i = 0; i < width; i += lanes) {
        Floats sum{};
        for (int r = 0; r < n_results; ++r)
            sum = fma(splat(shares[r]), load_up_to(results + r * width + i, width - i), sum);
        store_up_to(out + i, fma(sum, splat(scale), residual ? load_up_to(residual + i, width - i) : Floats{}),
                    width - i);
    }
}

} // namespace
} // namespace llama::cpu
