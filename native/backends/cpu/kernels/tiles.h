// The three tiles that every format feeds: for floats, for blocks of 32, and for blocks of 256. Sums within a block
// are exact integers, and blocks are added in order, whatever the number of tokens.
#pragma once

#include "backends/cpu/kernels/formats.h"

namespace llama::cpu {
namespace {

// Loops over a tile's tokens and the strip's vectors, unrolled so that the accumulators live in registers.
#define LLAMA_FOR_TILE(t, v)                                                                                           \
    LLAMA_UNROLL for (int t = 0; t < tokens; ++t) LLAMA_UNROLL for (int v = 0; v < strip_vectors; ++v)

// Packed strips come from main memory and follow one another, so reading ahead may run on into the next.
template <class Format>
void read_ahead(const std::byte* strip, size_t offset, size_t bytes) {
    if constexpr (requires { Format::halves_begin; }) {
        constexpr size_t distance = 2048;
        LLAMA_UNROLL for (size_t i = 0; i < bytes; i += 64) __builtin_prefetch(strip + offset + i + distance);
    }
}

// Multiplies quads [first, first + count) of a run by the tokens' values, and passes take(t, v, partial) each chain
// of dots. Where partials are wide, start(t) is what the chain begins from.
template <class Format, int tokens, int count>
void dot_quads(const std::byte* strip, int b, int run, int first, auto values, auto start, auto take) {
    constexpr int chain = count < chain_length(Format::largest) ? count : chain_length(Format::largest);
    Ints partials[tokens][strip_vectors];
    LLAMA_UNROLL for (int i = 0; i < count; ++i) {
        Ints weights[strip_vectors];
        LLAMA_UNROLL for (int v = 0; v < strip_vectors; ++v) weights[v] =
            block_at<Format>(strip, b, v).quad(run, first + i);
        LLAMA_FOR_TILE(t, v) {
            const Ints inputs = splat_word(values(t) + 32 * run + 4 * (first + i));
            Ints& partial = partials[t][v];
            if (i % chain != 0) {
                partial = add_dot<Format::largest>(partial, weights[v], inputs);
            } else if (partials_are_wide) {
                partial = add_dot<Format::largest>(start(t), weights[v], inputs);
            } else {
                partial = dot<Format::largest>(weights[v], inputs);
            }
            if ((i + 1) % chain == 0) take(t, v, partial);
        }
    }
}

template <class Format, int tokens>
[[gnu::flatten]] void float_tile(const std::byte* strip, const std::byte* const* inputs, int columns, float* out) {
    Floats sums[tokens][strip_vectors] = {};
    for (int c = 0; c < columns; ++c) {
        read_ahead<Format>(strip, c * Format::bytes * strip_rows, Format::bytes * strip_rows);
        LLAMA_FOR_TILE(t, v) {
            const float input = reinterpret_cast<const float*>(inputs[t])[c];
            sums[t][v] = fma(block_at<Format>(strip, c, v).weight(), splat(input), sums[t][v]);
        }
    }
    LLAMA_FOR_TILE(t, v) store(out + t * strip_rows + v * lanes, sums[t][v]);
}

template <class Format, int tokens>
[[gnu::flatten]] void small_block_tile(const std::byte* strip, const std::byte* const* inputs, int columns,
                                       float* out) {
    Floats sums[tokens][strip_vectors] = {};
    for (int b = 0; b < columns / 32; ++b) {
        read_ahead<Format>(strip, b * Format::bytes * strip_rows, Format::bytes * strip_rows);
        const auto input = [&](int t) -> const Input32& { return reinterpret_cast<const Input32*>(inputs[t])[b]; };
        const auto correction = [&](int t) {
            return Format::offset > 0 ? splat_word(&input(t).negated_sum) * Format::offset : Ints{};
        };

        Ints dots[tokens][strip_vectors] = {};
        dot_quads<Format, tokens, 8>(
            strip, b, 0, 0, [&](int t) { return input(t).values; }, correction,
            [&](int t, int v, Ints partial) { settle(dots[t][v] += widen(partial)); });

        LLAMA_FOR_TILE(t, v) {
            const auto block = block_at<Format>(strip, b, v);
            const Ints total = partials_are_wide ? dots[t][v] : dots[t][v] + correction(t);
            sums[t][v] = fma(to_floats(total), block.scale() * input(t).scale, sums[t][v]);
            if constexpr (Format::offset == no_offset) {
                sums[t][v] = fma(block.minimum(), splat(input(t).scaled_sum), sums[t][v]);
            }
        }
    }
    LLAMA_FOR_TILE(t, v) store(out + t * strip_rows + v * lanes, sums[t][v]);
}

template <class Format, int tokens>
[[gnu::flatten]] void large_block_tile(const std::byte* strip, const std::byte* const* inputs, int columns,
                                       float* out) {
    constexpr int groups_per_run = 32 / Format::group_size, group_quads = Format::group_size / 4;
    constexpr size_t run_bytes = Format::bytes * strip_rows / 8;

    LLAMA_FOR_TILE(t, v) store(out + t * strip_rows + v * lanes, Floats{});
    for (int b = 0; b < columns / 256; ++b) {
        const auto input = [&](int t) -> const Input256& { return reinterpret_cast<const Input256*>(inputs[t])[b]; };
        const auto block = [&](int v) { return block_at<Format>(strip, b, v); };

        Ints dots[tokens][strip_vectors] = {};
        _Pragma("GCC unroll 1") for (int run = 0; run < 8; ++run) {
            read_ahead<Format>(strip, (8 * b + run) * run_bytes, run_bytes);
            LLAMA_UNROLL for (int g = 0; g < groups_per_run; ++g) {
                dot_quads<Format, tokens, group_quads>(
                    strip, b, run, g * group_quads, [&](int t) { return input(t).values; }, [](int) { return Ints{}; },
                    [&](int t, int v, Ints partial) {
                        settle(dots[t][v] += widen_times(partial, block(v).group_scale(run * groups_per_run + g)));
                    });
            }
        }

        Ints minimums[tokens][strip_vectors] = {};
        LLAMA_UNROLL for (int p = 0; p < Format::n_groups / 2; ++p) {
            LLAMA_FOR_TILE(t, v) {
                const int16_t* sums = Format::group_size == 16 ? input(t).sums_of_16 : input(t).sums_of_32;
                minimums[t][v] = add_pair_products(minimums[t][v], block(v).minimum_pair(p), splat_word(sums + 2 * p));
                settle(minimums[t][v]);
            }
        }

        Floats scales[strip_vectors], minimum_scales[strip_vectors];
        LLAMA_UNROLL for (int v = 0; v < strip_vectors; ++v) {
            scales[v] = block(v).scale();
            minimum_scales[v] = -block(v).minimum_scale();
        }
        LLAMA_FOR_TILE(t, v) {
            float* const sum = out + t * strip_rows + v * lanes;
            const Floats total = fma(to_floats(minimums[t][v]), minimum_scales[v], to_floats(dots[t][v]) * scales[v]);
            store(sum, fma(total, splat(input(t).scale), load<Floats>(sum)));
        }
    }
}

template <class Format, int most_tokens>
constexpr Tiles tiles_for() {
    Tiles tiles;
    if constexpr (most_tokens > 1) tiles = tiles_for<Format, most_tokens - 1>();
    tiles.most_tokens = most_tokens;
    if constexpr (requires(Format format) { format.weight(); }) {
        tiles.by_tokens[most_tokens] = float_tile<Format, most_tokens>;
    } else if constexpr (Format::size == 32) {
        tiles.by_tokens[most_tokens] = small_block_tile<Format, most_tokens>;
    } else {
        tiles.by_tokens[most_tokens] = large_block_tile<Format, most_tokens>;
    }
    return tiles;
}

template <class Format>
constexpr FormatKernels float_kernels{InputForm::floats, interleave<Format>, extract<Format>,
                                      tiles_for<Format, max_tile_tokens>()};

template <class Format>
constexpr FormatKernels quantized_kernels{
    .input = Format::size == 32 ? InputForm::blocks_32 : InputForm::blocks_256,
    .interleave = interleave<Format>,
    .extract = extract<Format>,
    .packed = tiles_for < Format,
    integer_tile_tokens<4 ? integer_tile_tokens : 4>(),
    .expand = expand<Format>,
    .expanded_block_bytes = Expanded<typename Format::Arithmetic>::bytes,
    .expanded = tiles_for<Expanded<typename Format::Arithmetic>, integer_tile_tokens>(),
};

const FormatKernels* format_kernels(Type type) {
    switch (type) {
    case Type::f32: return &float_kernels<F32>;
    case Type::f16: return &float_kernels<F16>;
    case Type::bf16: return &float_kernels<BF16>;
    case Type::q4_0: return &quantized_kernels<Q4_0>;
    case Type::q4_1: return &quantized_kernels<Q4_1>;
    case Type::q5_0: return &quantized_kernels<Q5_0>;
    case Type::q5_1: return &quantized_kernels<Q5_1>;
    case Type::q8_0: return &quantized_kernels<Q8_0>;
    case Type::q4_k: return &quantized_kernels<Q4_K>;
    case Type::q5_k: return &quantized_kernels<Q5_K>;
    case Type::q6_k: return &quantized_kernels<Q6_K>;
    }
    return nullptr;
}

} // namespace
} // namespace llama::cpu
