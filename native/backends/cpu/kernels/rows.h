// Kernels that work on one token's row.
#pragma once

#include "backends/cpu/formats/strip.h"
#include "quant/half.h"

namespace llama::cpu {
namespace {

// Rounds a block to multiples of its largest magnitude over 127, and returns that step. Lanes of sums[i] add up to the
// sum of the i-th 16 values.
template <int size>
float quantize_block(const float* values, int8_t* out, Ints (&sums)[size / 16]) {
    // Compared as integers, a NaN is the largest of all, and so reaches the result through the step.
    Ints magnitudes{};
    for (int i = 0; i < size; i += lanes) magnitudes = greater(magnitudes, load<Ints>(values + i) & 0x7fffffff);
    const float largest = __builtin_bit_cast(float, max_of(magnitudes));
    const float inverse = largest > 1e-30f ? 127 / largest : 0;

    LLAMA_UNROLL for (int i = 0; i < size; i += lanes) {
        const Ints steps = rounded(load<Floats>(values + i) * inverse);
        store(out + i, to_bytes(steps));
        sums[i / 16] = i % 16 == 0 ? steps : sums[i / 16] + steps;
    }
    return largest / 127;
}

void quantize_32(const float* values, int count, Input32* blocks) {
    for (int b = 0; b < count / 32; ++b) {
        Ints sums[2];
        const float scale = quantize_block<32>(values + 32 * b, blocks[b].values, sums);
        // Both halves' sums in one reduction.
        const int32_t both = sum_of(sums[0] + (sums[1] << 16));
        const auto first = blocks[b].sums_of_16[0] = static_cast<int16_t>(both);
        const auto second = blocks[b].sums_of_16[1] = static_cast<int16_t>((both >> 16) + (first < 0));
        const int sum = first + second;
        blocks[b].scale = scale;
        blocks[b].negated_sum = -sum;
        blocks[b].scaled_sum = scale * sum;
    }
}

void quantize_256(const float* values, int count, Input256* blocks) {
    const auto place = [](int group) { return (group & ~3) | (group & 1) << 1 | (group & 2) >> 1; };
    for (int b = 0; b < count / 256; ++b) {
        Input256& block = blocks[b];
        Ints sums[16] = {};
        block.scale = quantize_block<256>(values + 256 * b, block.values, sums);
        LLAMA_UNROLL for (int g = 0; g < 8; ++g) {
            const auto first = block.sums_of_16[place(2 * g)] = static_cast<int16_t>(sum_of(sums[2 * g]));
            const auto second = block.sums_of_16[place(2 * g + 1)] = static_cast<int16_t>(sum_of(sums[2 * g + 1]));
            block.sums_of_32[place(g)] = static_cast<int16_t>(first + second);
        }
    }
}

inline Floats activate(Activation activation, Floats x) {
    switch (activation) {
    case Activation::silu: return x / (1.0f + exponential(-x));
    }
    return x;
}

[[gnu::flatten]] void finish(const Finish& tile) {
    for (int row = 0; row < tile.n_rows; row += lanes) {
        const int count = tile.n_rows - row;
        const Floats bias = tile.bias ? load_up_to(tile.bias + row, count) : Floats{};
        const Floats gate_bias = tile.gate_bias ? load_up_to(tile.gate_bias + row, count) : Floats{};
        for (int t = 0; t < tile.n_tokens; ++t) {
            Floats result = (load<Floats>(tile.sums + t * strip_rows + row) + bias) * tile.scale;
            if (tile.gates) {
                result *= activate(tile.activation, load<Floats>(tile.gates + t * strip_rows + row) + gate_bias);
            }
            if (tile.residuals[t]) result += load_up_to(tile.residuals[t] + row, count);
            store_up_to(tile.outs[t] + row, result, count);
        }
    }
}

[[gnu::flatten]] void norm(const float* in, const float* gain, float epsilon, int width, float* out) {
    Floats squares{};
    for (int i = 0; i < width; i += lanes) {
        const Floats x = load_up_to(in + i, width - i);
        squares = fma(x, x, squares);
    }
    const float inverse = 1 / __builtin_sqrtf(sum_of(squares) / static_cast<float>(width) + epsilon);
    for (int i = 0; i < width; i += lanes) {
        store_up_to(out + i, load_up_to(in + i, width - i) * inverse * load_up_to(gain + i, width - i), width - i);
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
        store_up_to(out + i, fma(sum, splat(scale), load_up_to(residual + i, width - i)), width - i);
    }
}

} // namespace
} // namespace llama::cpu
