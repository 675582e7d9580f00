#include "basics.h"
#include "values.h"

#include "batch.h"

// Counts from the oldest row of the state, and goes on into the run.
float from_window(ConvolveArguments args, TokenRun* run, uint span, uint index, uint column) {
    if (index < span) return state_of(run, args.state)[index * args.input.width + column];
    return row_of(args.input, run->first_row + index - span)[column];
}

// `y` is the token.
KERNEL(convolve_rows, ConvolveArguments) {
    const uint column = group.x * 128 + thread, span = (args.taps.width - 1) * args.dilation;
    if (column >= args.input.width) return;
    TokenRun* run = run_of(args.batch, token_of(args.batch, group.y)->run);
    float sum = element_or(args.bias, column, 0.0f);
    for (uint tap = 0; tap < args.taps.width; ++tap) {
        const uint index = group.y - run->first_row + tap * args.dilation;
        sum += row_of(args.taps, column)[tap] * from_window(args, run, span, index, column);
    }
    row_of(args.output, group.y)[column] = args.silu != 0 ? activate(Curve::silu, sum) : sum;
}

// `y` is the run.
KERNEL(remember_rows, ConvolveArguments) {
    const uint column = group.x * 128 + thread, span = (args.taps.width - 1) * args.dilation;
    if (column >= args.input.width) return;
    TokenRun* run = run_of(args.batch, group.y);
    for (uint i = 0; i < span; ++i) {
        state_of(run, args.state)[i * args.input.width + column] = from_window(args, run, span, i + run->n_rows, column);
    }
}

float softplus(float x) {
    const float small = exp(-abs(x));
    return max(x, 0.0f) + (small < 0.02f ? small * (1.0f - small * (0.5f - small / 3.0f)) : log(1.0f + small));
}

// Every scan is a case of this, for each column S: find sought . S, and then S = decay * S + a * written - b * erased,
// where a and b come from the value and what was found. The output is made of query . S and the sum of the matches.
struct RowTerms {
    float decay, sought, written, erased, query, match;
};

static const uint bands = 128 / scan_columns; // the threads that share a column

groupshared RowTerms terms[max_scan_rows];
groupshared float4 band_sums[bands][scan_columns];
groupshared float band_outputs[bands][scan_columns];

// `at` is the row's place among the keys.
RowTerms terms_of(ScanArguments args, Scan kind, uint token, uint at) {
    const float key = row_of(args.keys, token)[at], query = row_of(args.queries, token)[at];
    RowTerms row = {1.0f, key, key, 0.0f, query, 0.0f};
    if (kind == Scan::wkv6) {
        row.decay = exp(-exp(row_of(args.decays, token)[at]));
        row.sought = query;
    } else if (kind == Scan::wkv7) {
        const float strength = logistic(row_of(args.strengths, token)[at]);
        row.decay = exp(-0.60653066f * logistic(row_of(args.decays, token)[at]));
        row.sought *= ((float*)args.key_scales)[at];
        row.written *= 1.0f + (strength - 1.0f) * ((float*)args.key_shares)[at];
        row.erased = strength * row.sought;
    }
    row.match = kind == Scan::delta_rule ? query * query : query * row.written * element_or(args.bonus, at, 0.0f);
    return row;
}

// `x` is the strip, `y` the head and `z` the run. The strip stays in registers from the first token to the last.
KERNEL(scan_states, ScanArguments) {
    const Scan kind = Scan(SPECIALIZED(args.variant) % 256);
    const uint depth = SPECIALIZED(args.variant) / 256;
    TokenRun* run = run_of(args.batch, group.z);
    if (args.first >= run->n_rows) return;
    const uint head = group.y, lane = thread % scan_columns, band = thread / scan_columns;
    const uint first_key = (args.tiled != 0 ? head % args.n_keys : head / (args.n_heads / args.n_keys)) * args.key_size;
    const bool is_padding = group.x * scan_columns + lane >= args.value_size;
    const uint column = min(group.x * scan_columns + lane, args.value_size - 1), at = head * args.value_size + column;
    const uint own = kind == Scan::selective_by_column ? column : head;
    const uint n_strips = (args.value_size + scan_columns - 1) / scan_columns;
    float* stored = state_of(run, args.state) + (head * n_strips + group.x) * args.key_size * scan_columns + thread;

    float state[max_scan_rows / bands];
    [unroll] for (uint i = 0; i < max_scan_rows / bands; ++i) {
        state[i] = 0.0f;
        if (i < depth && band + bands * i < args.key_size) state[i] = stored[128 * i];
    }

    for (uint token = run->first_row + args.first; token < run->first_row + min(args.first + args.count, run->n_rows); ++token) {
        const float value = row_of(args.values, token)[at];
        float step = 1.0f, decay = 1.0f, strength = 1.0f;
        if (args.rates != 0) step = softplus(row_of(args.decays, token)[own] + ((float*)args.bias)[own]);
        if (kind == Scan::delta_rule || kind == Scan::selective) decay = exp(step * ((float*)args.rates)[own]);
        if (kind == Scan::delta_rule) strength = logistic(row_of(args.strengths, token)[head]);
        for (uint row = thread; row < bands * depth; row += 128) {
            RowTerms none = {0.0f, 0.0f, 0.0f, 0.0f, 0.0f, 0.0f};
            terms[row] = none;
            if (row < args.key_size) terms[row] = terms_of(args, kind, token, first_key + row);
        }
        GroupMemoryBarrierWithGroupSync();

        float4 sums = float4(0.0f); // found, the square of what is sought, and the match
        if (kind != Scan::selective && kind != Scan::selective_by_column) {
            [unroll] for (uint i = 0; i < max_scan_rows / bands; ++i) {
                if (i >= depth) break;
                const RowTerms row = terms[band + bands * i];
                sums.xyz += float3(row.sought * state[i], row.sought * row.sought, row.match);
            }
            band_sums[band][lane] = sums;
            GroupMemoryBarrierWithGroupSync();
            sums = band_sums[0][lane] + band_sums[1][lane] + band_sums[2][lane] + band_sums[3][lane];
        }

        float written = step * value, erased = 0.0f, read = 0.0f;
        if (kind == Scan::delta_rule) {
            const float to_unit = 1.0f / sqrt(sums.y + 1e-6f);
            written = to_unit * strength * (value - decay * to_unit * sums.x);
        } else if (kind == Scan::wkv7) {
            erased = sums.x / max(sums.y, 1e-24f);
        }
        [unroll] for (uint i = 0; i < max_scan_rows / bands; ++i) {
            if (i >= depth) break;
            const RowTerms row = terms[band + bands * i];
            if (kind == Scan::selective_by_column) {
                decay = exp(step * ((float*)args.rates)[own * args.key_size + min(band + bands * i, args.key_size - 1)]);
            }
            state[i] = decay * row.decay * state[i] + row.written * written - row.erased * erased;
            read += row.query * state[i];
        }
        band_outputs[band][lane] = read;
        GroupMemoryBarrierWithGroupSync();

        if (band == 0 && !is_padding) {
            read = band_outputs[0][lane] + band_outputs[1][lane] + band_outputs[2][lane] + band_outputs[3][lane];
            if (kind == Scan::delta_rule) read /= sqrt((sums.z + 1e-6f) * float(args.key_size));
            if (kind == Scan::wkv6) read = sums.x + sums.z * value;
            if (kind == Scan::wkv7) row_of(args.bonus_output, token)[at] = sums.z * value;
            row_of(args.output, token)[at] = read + element_or(args.skips, own, 0.0f) * value;
        }
    }

    [unroll] for (uint i = 0; i < max_scan_rows / bands; ++i) {
        if (i < depth && band + bands * i < args.key_size && !is_padding) stored[128 * i] = state[i];
    }
}
