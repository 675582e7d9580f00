#include "decode.h"
#include "values.h"

#include "pairs.h"

Product product_of(ProductArguments args, uint group) {
    if (group >= args.products[2].first_group) return args.products[2];
    if (group >= args.products[1].first_group) return args.products[1];
    return args.products[0];
}

Finish finish_of(ProductArguments args, Work work) {
    const Finish finish = {args.residual, args.activation, args.scale, args.pairs.choices, work.expert};
    return finish;
}

static const uint slices = 16, most_tokens = 4;
groupshared float2 slice_sums[most_tokens][slices][strip_rows];

// A group takes one unit, and one token or four. Each thread sums a slice of a row of each strip.
KERNEL(multiply_vectors, ProductArguments) {
    const Format format = format_of(SPECIALIZED(args.variant));
    const uint n_tokens = (SPECIALIZED(args.variant) & variant_four_tokens) != 0 ? most_tokens : 1;
    const Product product = product_of(args, group.x);
    const Work work = work_of(args.pairs, group.y);
    const uint unit = group.x - product.first_group, row = thread % strip_rows, slice = thread / strip_rows;
    const MatrixRow first_row = find_unit_row(product, format, work.expert, unit, 0, row);
    const MatrixRow second_row = find_unit_row(product, format, work.expert, unit, 1, row);

    for (uint done = group.z * n_tokens; done < work.n_pairs; done += args.n_layers * n_tokens) {
        Address inputs[most_tokens];
        float2 sums[most_tokens];
        [unroll] for (uint t = 0; t < most_tokens; ++t) {
            const uint pair = pair_of(args.pairs, group.y, min(done + t, work.n_pairs - 1));
            inputs[t] = input_of(args.input, args.pairs, args.columns, pair);
            sums[t] = float2(0.0f);
        }
        for (uint block = slice; block < args.columns / 32; block += slices) {
            [unroll] for (uint part = 0; part < 2; ++part) {
                const uint index = 2 * block + part;
                const Sixteen first = decode(first_row, format, index), second = decode(second_row, format, index);
                [unroll] for (uint t = 0; t < most_tokens; ++t) {
                    if (t >= n_tokens) break;
                    [unroll] for (uint i = 0; i < 4; ++i) {
                        const float4 x = ((float4*)inputs[t])[4 * index + i];
                        sums[t] += float2(dot(first.quads[i], x), dot(second.quads[i], x));
                    }
                }
            }
        }
        [unroll] for (uint t = 0; t < most_tokens; ++t) {
            if (t < n_tokens) slice_sums[t][slice][row] = sums[t];
        }
        GroupMemoryBarrierWithGroupSync();
        if (slice < min(n_tokens, work.n_pairs - done)) {
            float2 total = float2(0.0f);
            for (uint i = 0; i < slices; ++i) total += slice_sums[slice][i][row];
            store_unit(product, finish_of(args, work), pair_of(args.pairs, group.y, done + slice), unit, row, total.x,
                       total.y);
        }
        GroupMemoryBarrierWithGroupSync();
    }
}

// Both hold 32 columns, as [quad][row]. The weights' rows are numbered by side, then unit, then row in the strip.
static const uint tile_size = 64;
groupshared float4 weight_tile[8][tile_size], input_tile[8][tile_size];

// A group takes four units and 64 tokens. Each thread sums four rows by eight tokens.
KERNEL(multiply_tiles, ProductArguments) {
    const Format format = format_of(SPECIALIZED(args.variant));
    const Product product = product_of(args, group.x);
    const Work work = work_of(args.pairs, group.y);
    const uint first_unit = (group.x - product.first_group) * 4;
    const uint loaded = thread % tile_size, part = thread / tile_size, own_row = thread % 16, own_token = thread / 16;
    const MatrixRow row = find_unit_row(product, format, work.expert, first_unit + loaded / 8 % 4, loaded / 32, loaded % 8);

    for (uint done = group.z * tile_size; done < work.n_pairs; done += args.n_layers * tile_size) {
        const uint n_tokens = min(work.n_pairs - done, tile_size);
        const uint loaded_pair = pair_of(args.pairs, group.y, done + min(loaded, n_tokens - 1));
        const Address input = input_of(args.input, args.pairs, args.columns, loaded_pair);
        float4 sums[8];
        [unroll] for (uint t = 0; t < 8; ++t) sums[t] = float4(0.0f);

        for (uint index = part; index < args.columns / 16; index += 2) {
            const Sixteen weights = decode(row, format, index);
            [unroll] for (uint i = 0; i < 4; ++i) {
                weight_tile[4 * part + i][loaded] = weights.quads[i];
                input_tile[4 * part + i][loaded] = ((float4*)input)[4 * index + i];
            }
            GroupMemoryBarrierWithGroupSync();
            for (uint quad = 0; quad < 8 && 8 * own_token < n_tokens; ++quad) {
                const float4 a = weight_tile[quad][own_row], b = weight_tile[quad][own_row + 16];
                const float4 c = weight_tile[quad][own_row + 32], d = weight_tile[quad][own_row + 48];
                [unroll] for (uint t = 0; t < 8; ++t) {
                    const float4 x = input_tile[quad][8 * own_token + t];
                    [unroll] for (uint i = 0; i < 4; ++i) sums[t] += float4(a[i], b[i], c[i], d[i]) * x[i];
                }
            }
            GroupMemoryBarrierWithGroupSync();
        }

        for (uint t = 8 * own_token; t < min(8 * own_token + 8, n_tokens); ++t) {
            for (uint i = 0; i < 2; ++i) {
                store_unit(product, finish_of(args, work), pair_of(args.pairs, group.y, done + t),
                           first_unit + 2 * i + own_row / 8, own_row % 8, i == 0 ? sums[0].x : sums[0].y,
                           i == 0 ? sums[0].z : sums[0].w);
            }
            // Indexing by `t` would take the sums out of registers.
            [unroll] for (uint i = 0; i < 7; ++i) sums[i] = sums[i + 1];
        }
    }
}
