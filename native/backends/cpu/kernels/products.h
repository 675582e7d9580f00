// What a matrix product does around its tiles: quantizing their inputs, and turning their sums into results.
#pragma once

#include "backends/cpu/formats/strip.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/kernels/activations.h"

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

template <Activation activation>
[[gnu::flatten]] void finish_with(const Finish& tile) {
    for (int row = 0; row < tile.n_rows; row += lanes) {
        const int count = tile.n_rows - row;
        const Floats bias = tile.bias ? load_up_to(tile.bias + row, count) : Floats{};
        const Floats gate_bias = tile.gate_bias ? load_up_to(tile.gate_bias + row, count) : Floats{};
        for (int t = 0; t < tile.n_tokens; ++t) {
            Floats result = load<Floats>(tile.sums + t * strip_rows + row) + bias;
            if constexpr (activation == Activation::clamped_swiglu) {
                result = greater(splat(-7.0f), lesser(splat(7.0f), result)) + 1.0f;
            }
            if (tile.gates) {
                result *= tile.scale;
                result *= activate<activation>(load<Floats>(tile.gates + t * strip_rows + row) + gate_bias);
            } else {
                result = activate<activation>(result) * tile.scale;
            }
            if (tile.residuals[t]) result += load_up_to(tile.residuals[t] + row, count);
            store_up_to(tile.outs[t] + row, result, count);
        }
    }
}

void finish(const Finish& tile) {
    with_activation(tile.activation, [&]<Activation activation> { finish_with<activation>(tile); });
}

} // namespace
} // namespace llama::cpu
