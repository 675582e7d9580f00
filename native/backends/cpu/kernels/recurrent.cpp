// The convolution and the scans. graph/ops/recurrent.h has their formulas. Compiled once for each instruction set.
#include "backends/cpu/kernels/activations.h"
#include "backends/cpu/kernels/band.h"

namespace llama::cpu {
namespace {

[[gnu::flatten]] void convolve(const ConvolutionRun& given) {
    const ConvolutionRun run = given; // which no store can change
    const int span = (run.n_taps - 1) * run.dilation;
    const auto input = [&](int t) -> const float* { return t < 0 ? row_of(run.history, span + t) : row_of(run.in, t); };

    for (int t = 0; t < run.n_tokens; ++t) {
        for (int c = 0; c < run.n_channels; c += band_columns) {
            const int count = run.n_channels - c;
            Band sum = run.bias ? load_band(run.bias + c, count) : Band{};
            for (int tap = 0; tap < run.n_taps; ++tap) {
                sum = fma(load_band(row_of(run.taps, tap) + c, count),
                          load_band(input(t - span + tap * run.dilation) + c, count), sum);
            }
            if (run.silu) sum = sum * Band{logistic(sum.low), logistic(sum.high)};
            store_band(row_of(run.out, t) + c, sum, count);
        }
    }
    for (int age = 0; age < span; ++age) {
        __builtin_memmove(row_of(run.history, age), input(run.n_tokens - span + age), run.n_channels * sizeof(float));
    }
}

// Scans work out this many tokens' scalars, and then take each band through those tokens.
constexpr int scan_chunk = 32;

struct ChunkSteps {
    float lengths[scan_chunk];
    float decays[scan_chunk];
};

inline void gather_column(Reads rows, int first, int count, float (&column)[scan_chunk]) {
    for (int t = 0; t < scan_chunk; ++t) column[t] = t < count ? *row_of(rows, first + t) : 0;
}

inline ChunkSteps steps_of(const Steps& steps, int first, int count) {
    ChunkSteps chunk;
    gather_column(steps.steps, first, count, chunk.lengths);
    for (int t = 0; t < count; t += lanes) {
        const Floats lengths = softplus(load<Floats>(chunk.lengths + t) + *steps.bias);
        store(chunk.lengths + t, lengths);
        store(chunk.decays + t, exponential(lengths * *steps.rates));
    }
    return chunk;
}

// One pass over a band serves a token: it updates the state, reads it with the query, and reads it with the next
// token's key. Queries and keys are never normalized, since scaling what they read and write does the same.
[[gnu::flatten]] void delta_rule(const HeadRun& given, const Steps& steps, Reads raw_strengths) {
    const HeadRun head = given;
    const float query_scale = 1 / __builtin_sqrtf(static_cast<float>(head.key_size));
    const auto inverse_length = [&](const float* vector) {
        return 1 / __builtin_sqrtf(sum_of_squares(vector, head.key_size) + 1e-6f);
    };

    for (int first = 0; first < head.n_tokens; first += scan_chunk) {
        const int count = lesser(scan_chunk, head.n_tokens - first);
        const ChunkSteps chunk = steps_of(steps, first, count);
        float strengths[scan_chunk], key_scales[scan_chunk], query_scales[scan_chunk];
        gather_column(raw_strengths, first, count, strengths);
        for (int t = 0; t < count; t += lanes) store(strengths + t, logistic(load<Floats>(strengths + t)));
        for (int t = 0; t < count; ++t) {
            key_scales[t] = inverse_length(row_of(head.keys, first + t));
            query_scales[t] = inverse_length(row_of(head.queries, first + t)) * query_scale;
        }

        for (int column = 0; column < head.value_size; column += band_columns) {
            float* const band = head.state + band_offset(head.key_size, column);
            const int width = head.value_size - column;
            Band recalled = recall(band, row_of(head.keys, first), head.key_size);
            for (int t = 0; t < count; ++t) {
                const int token = first + t, next = first + lesser(t + 1, count - 1);
                const float *query = row_of(head.queries, token), *key = row_of(head.keys, token);
                const float* const next_key = row_of(head.keys, next);
                __builtin_prefetch(row_of(head.values, next) + column);
                __builtin_prefetch(row_of(head.values, next) + column + lanes);

                const float decay = chunk.decays[t];
                const Band value = load_band(row_of(head.values, token) + column, width);
                const Band change = fma(-decay * key_scales[t], recalled, value) * (strengths[t] * key_scales[t]);
                Band result{};
                recalled = Band{};
                for (int i = 0; i < head.key_size; ++i) {
                    fetch_ahead(head, column, i);
                    const Band row = fma(key[i], change, load_band(band + i * state_strip) * decay);
                    result = fma(query[i], row, result);
                    recalled = fma(next_key[i], row, recalled);
                    store_band(band + i * state_strip, row);
                }
                store_band(row_of(head.out, token) + column, result * query_scales[t], width);
            }
        }
    }
}

// Decays each row of a band by decay(row), adds the key times `input`, and returns what the query then reads.
inline Band advance(const HeadRun& head, int token, int column, Band input, auto decay) {
    float* const band = head.state + band_offset(head.key_size, column);
    const float *query = row_of(head.queries, token), *key = row_of(head.keys, token);
    Band result{};
    for (int i = 0; i < head.key_size; ++i) {
        fetch_ahead(head, column, i);
        const Band row = fma(key[i], input, load_band(band + i * state_strip) * decay(i));
        result = fma(query[i], row, result);
        store_band(band + i * state_strip, row);
    }
    return result;
}

[[gnu::flatten]] void scan_head(const HeadRun& given, const Steps& steps, float skip) {
    const HeadRun head = given;
    for (int first = 0; first < head.n_tokens; first += scan_chunk) {
        const int count = lesser(scan_chunk, head.n_tokens - first);
        const ChunkSteps chunk = steps_of(steps, first, count);
        for (int column = 0; column < head.value_size; column += band_columns) {
            const int width = head.value_size - column;
            for (int t = 0; t < count; ++t) {
                const Band value = load_band(row_of(head.values, first + t) + column, width);
                const Band result = advance(head, first + t, column, value * chunk.lengths[t],
                                            [decay = chunk.decays[t]](int) { return decay; });
                store_band(row_of(head.out, first + t) + column, fma(skip, value, result), width);
            }
        }
    }
}

[[gnu::flatten]] void scan_channels(const HeadRun& given, const Steps& steps, const float* skips) {
    const HeadRun head = given;
    for (int t = 0; t < head.n_tokens; ++t) {
        for (int column = 0; column < head.value_size; column += band_columns) {
            const size_t offset = band_offset(head.key_size, column);
            const int width = head.value_size - column;
            const Band raw = load_band(row_of(steps.steps, t) + column, width) + load_band(steps.bias + column, width);
            const Band lengths{softplus(raw.low), softplus(raw.high)};
            const Band value = load_band(row_of(head.values, t) + column, width);
            const Band result = advance(head, t, column, value * lengths, [&](int row) {
                const Band exponents = lengths * load_band(steps.rates + offset + row * state_strip);
                return Band{exponential(exponents.low), exponential(exponents.high)};
            });
            store_band(row_of(head.out, t) + column, fma(load_band(skips + column, width), value, result), width);
        }
    }
}

[[gnu::flatten]] void wkv6(const HeadRun& given, Reads raw_decays, const float* bonus, float* decays) {
    const HeadRun head = given;
    for (int t = 0; t < head.n_tokens; ++t) {
        const float *query = row_of(head.queries, t), *key = row_of(head.keys, t);
        Floats matches{};
        for (int i = 0; i < head.key_size; i += lanes) {
            const auto part = [&](const float* vector) { return load_up_to(vector + i, head.key_size - i); };
            store_up_to(decays + i, exponential(-exponential(part(row_of(raw_decays, t)))), head.key_size - i);
            matches = fma(part(query) * part(key), part(bonus), matches);
        }
        for (int column = 0; column < head.value_size; column += band_columns) {
            float* const band = head.state + band_offset(head.key_size, column);
            const Band value = load_band(row_of(head.values, t) + column, head.value_size - column);
            Band result = value * sum_of(matches);
            for (int i = 0; i < head.key_size; ++i) {
                fetch_ahead(head, column, i);
                const Band row = load_band(band + i * state_strip);
                result = fma(query[i], row, result);
                store_band(band + i * state_strip, fma(key[i], value, row * decays[i]));
            }
            store_band(row_of(head.out, t) + column, result, head.value_size - column);
        }
    }
}

[[gnu::flatten]] void wkv7(const HeadRun& given, Reads raw_decays, const Erasure& erasure, const float* bonus,
                           Writes bonus_out, float* scratch) {
    const HeadRun head = given;
    const int size = head.key_size;
    float *decays = scratch, *written = decays + size, *sought = written + size, *erased = sought + size;
    for (int t = 0; t < head.n_tokens; ++t) {
        const float* const query = row_of(head.queries, t);
        Floats matches{};
        for (int i = 0; i < size; i += lanes) {
            const auto part = [&](const float* vector) { return load_up_to(vector + i, size - i); };
            const Floats key = part(row_of(head.keys, t)), strength = logistic(part(row_of(erasure.strengths, t)));
            const Floats scaled = key * part(erasure.key_scales);
            const Floats shared = key * fma(strength - 1.0f, part(erasure.key_shares), splat(1.0f));
            store_up_to(decays + i, exponential(-0.606531f * logistic(part(row_of(raw_decays, t)))), size - i);
            store_up_to(written + i, shared, size - i);
            store_up_to(sought + i, scaled, size - i);
            store_up_to(erased + i, scaled * strength, size - i);
            matches = fma(part(query) * shared, part(bonus), matches);
        }
        const float inverse_square = 1 / greater(sum_of_squares(sought, size), 1e-24f);

        for (int column = 0; column < head.value_size; column += band_columns) {
            float* const band = head.state + band_offset(head.key_size, column);
            const int width = head.value_size - column;
            const Band value = load_band(row_of(head.values, t) + column, width);
            const Band recalled = recall(band, sought, size) * -inverse_square;
            Band result{};
            for (int i = 0; i < size; ++i) {
                fetch_ahead(head, column, i);
                const Band kept = fma(erased[i], recalled, load_band(band + i * state_strip) * decays[i]);
                const Band row = fma(written[i], value, kept);
                result = fma(query[i], row, result);
                store_band(band + i * state_strip, row);
            }
            store_band(row_of(head.out, t) + column, result, width);
            store_band(row_of(bonus_out, t) + column, value * sum_of(matches), width);
        }
    }
}

[[gnu::flatten]] void score_blocks(const float* keys, int key_size, int n_blocks, const float* queries, int n_heads,
                                   float* scores) {
    for (int block = 0; block < n_blocks; block += band_columns) {
        Band total{};
        for (int head = 0; head < n_heads; ++head) {
            const Band match = recall(keys + band_offset(key_size, block), queries + head * key_size, key_size);
            total = total + Band{greater(match.low, Floats{}), greater(match.high, Floats{})};
        }
        store_band(scores + block, total);
    }
}

} // namespace

const RecurrentKernels LLAMA_TIER::recurrent_kernels{
    .convolve = convolve,
    .delta_rule = delta_rule,
    .scan_head = scan_head,
    .scan_channels = scan_channels,
    .wkv6 = wkv6,
    .wkv7 = wkv7,
    .score_blocks = score_blocks,
};

} // namespace llama::cpu
