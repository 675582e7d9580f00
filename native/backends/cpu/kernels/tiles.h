// The three tiles that every format feeds: for floats, for blocks of 32, and for blocks of 256. Sums within a block
// are exact integers, and blocks are added in order, whatever the number of tokens.
#pragma once

#include "backends/cpu/kernels/formats.h"

namespace llama::cpu {
namespace {

// Loops over a tile's tokens and the strip's vectors, unrolled so that the accumulators live in registers.
#define LLAMA_FOR_TILE(t, v)                                                                                           \
    LLAMA_UNROLL for (int t = 0; t < tokens; ++t) LLAMA_UNROLL for (int v = 0; v < strip_vectors; ++v)

// Multiplies one group of each of `runs` runs of block b by each token's values(t), and calls take(t, v, group,
// partial) for each chain of dots. Where partials are wide, a chain begins from start(t).
template <class Format, int tokens, int runs>
void dot_runs(const std::byte* strip, int b, unsigned first_run, unsigned group, auto values, auto start, auto take) {
    constexpr int group_quads = Format::group_size / 4;
    constexpr int chain = lesser(group_quads, chain_length(Format::largest));
    Ints partials[runs][tokens][strip_vectors];
    LLAMA_UNROLL for (int i = 0; i < group_quads; ++i) {
        LLAMA_UNROLL for (int r = 0; r < runs; ++r) {
            const size_t run = first_run + r, quad = size_t{group} * group_quads + i;
            Ints weights[strip_vectors];
            LLAMA_UNROLL for (int v = 0; v < strip_vectors; ++v) weights[v] =
                block_at<Format>(strip, b, v).quad(run, quad);
            LLAMA_FOR_TILE(t, v) {
                const Ints inputs = splat_word(values(t) + 32 * run + 4 * quad);
                Ints& partial = partials[r][t][v];
                if (i % chain != 0) {
                    partial = add_dot<Format::largest>(partial, weights[v], inputs);
                } else if (partials_are_wide) {
                    partial = add_dot<Format::largest>(start(t), weights[v], inputs);
                } else {
                    partial = dot<Format::largest>(weights[v], inputs);
                }
                if ((i + 1) % chain == 0) take(t, v, run * (8 / group_quads) + group, partial);
            }
        }
    }
}

template <class Format, int tokens>
[[gnu::flatten]] void float_tile(const std::byte* strip, const std::byte* const* inputs, int columns, float* out) {
    Floats sums[tokens][strip_vectors] = {};
    for (int c = 0; c < columns; ++c) {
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
        const auto input = [&](int t) -> const Input32& { return reinterpret_cast<const Input32*>(inputs[t])[b]; };
        const auto correction = [&](int t) {
            if constexpr (Format::offset <= 0) return Ints{};
            return settled(splat_word(&input(t).negated_sum)) * Format::offset;
        };

        Ints dots[tokens][strip_vectors] = {};
        dot_runs<Format, tokens, 1>(
            strip, b, 0, 0, [&](int t) { return input(t).values; }, correction,
            [&](int t, int v, int, Ints partial) { dots[t][v] = settled(dots[t][v] + widen(partial)); });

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
    // Runs that share their bytes go together if the registers allow, so that memory is read once, at an even pace.
    constexpr int room = registers / (2 * tokens * strip_vectors);
    constexpr int runs = lesser(Format::sharing_runs, room >= 4 ? 4 : room >= 2 ? 2 : 1);
    constexpr int run_groups = 32 / Format::group_size;

    LLAMA_FOR_TILE(t, v) store(out + t * strip_rows + v * lanes, Floats{});
    for (int b = 0; b < columns / 256; ++b) {
        const auto input = [&](int t) -> const Input256& { return reinterpret_cast<const Input256*>(inputs[t])[b]; };
        const auto block = [&](int v) { return block_at<Format>(strip, b, v); };

        // The minimums and the scales come first, as they do in memory.
        Ints minimums[tokens][strip_vectors] = {};
        LLAMA_UNROLL for (int p = 0; p < Format::n_groups / 2; ++p) {
            LLAMA_FOR_TILE(t, v) {
                const int16_t* sums = Format::group_size == 16 ? input(t).sums_of_16 : input(t).sums_of_32;
                minimums[t][v] =
                    settled(add_pair_products(minimums[t][v], block(v).minimum_pair(p), splat_word(sums + 2 * p)));
            }
        }

        Floats scales[strip_vectors], minimum_scales[strip_vectors];
        LLAMA_UNROLL for (int v = 0; v < strip_vectors; ++v) {
            scales[v] = block(v).scale();
            minimum_scales[v] = -block(v).minimum_scale();
        }

        Ints dots[tokens][strip_vectors] = {};
        _Pragma("GCC unroll 1") for (unsigned step = 0; step < Format::n_groups / runs; ++step) {
            dot_runs<Format, tokens, runs>(
                strip, b, step / run_groups * runs, step % run_groups, [&](int t) { return input(t).values; },
                [](int) { return Ints{}; },
                [&](int t, int v, int group, Ints partial) {
                    dots[t][v] = settled(dots[t][v] + widen_times(partial, block(v).group_scale(group)));
                });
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
    if constexpr (Format::size == 1) {
        tiles.by_tokens[most_tokens] = float_tile<Format, most_tokens>;
    } else if constexpr (Format::size == 32) {
        tiles.by_tokens[most_tokens] = small_block_tile<Format, most_tokens>;
    } else {
        tiles.by_tokens[most_tokens] = large_block_tile<Format, most_tokens>;
    }
    return tiles;
}

// For a format that unpacks so cheaply that its tiles may as well do it for every few tokens.
template <class Format, int most_tokens = Format::size == 1 ? max_tile_tokens : integer_tile_tokens>
constexpr FormatKernels direct{
    .input = Format::size == 1    ? InputForm::floats
             : Format::size == 32 ? InputForm::blocks_32
                                  : InputForm::blocks_256,
    .interleave = interleave<Format>,
    .extract = extract<Format>,
    .packed = tiles_for<Format, most_tokens>(),
};

template <class Format>
constexpr FormatKernels expanding = [] {
    using Target = Expanded<typename Format::Arithmetic>;
    FormatKernels kernels = direct<Format, lesser(integer_tile_tokens, 4)>;
    kernels.expand = expand<Format>;
    kernels.expanded_block_bytes = Target::bytes;
    kernels.expanded = tiles_for<Target, integer_tile_tokens>();
    return kernels;
}();

const FormatKernels* format_kernels(Type type) {
    switch (type) {
    case Type::f32: return &direct<F32>;
    case Type::f16: return &direct<F16>;
    case Type::bf16: return &direct<BF16>;
    case Type::q4_0: return &direct<Q4_0>;
    case Type::q4_1: return &direct<Q4_1>;
    case Type::q8_0: return &direct<Q8_0>;
    case Type::q5_0: return &expanding<Q5_0>;
    case Type::q5_1: return &expanding<Q5_1>;
    case Type::q4_k: return &expanding<Q4_K>;
    case Type::q5_k: return &expanding<Q5_K>;
    case Type::q6_k: return &expanding<Q6_K>;
    default: return nullptr;
    }
}

} // namespace
} // namespace llama::cpu
