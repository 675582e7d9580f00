// Unless it says otherwise, `y` is the token.
#include "decode.h"
#include "reduce.h"
#include "values.h"

// `z` is which of the token's rows of the table.
KERNEL(look_up_rows, LookupArguments) {
    const uint index = group.x * 128 + thread;
    if (16 * index >= args.columns) return;
    const Format format = format_of(SPECIALIZED(args.table.type + args.table.plain * variant_plain));
    uint row = group.y;
    if (args.indices != 0) row = ((uint*)args.indices)[group.y * args.index_stride + group.z];
    const Sixteen weights = decode(find_row(args.table, format, 0, row), format, index);
    [unroll] for (uint i = 0; i < 16; ++i) {
        const uint column = group.z * args.columns + 16 * index + i;
        if (16 * index + i >= args.columns) break;
        row_of(args.output, group.y)[column] =
            value_or(args.residual, group.y, column, 0.0f) + args.scale * weights.quads[i / 4][i % 4];
    }
}

// Four columns a turn, so that their loads are in flight together. Those beyond `size` are `otherwise`.
float4 four_columns(float* row, uint first, uint size, float otherwise) {
    float4 values = float4(otherwise);
    [unroll] for (uint i = 0; i < 4; ++i) {
        if (first + 128 * i < size) values[i] = row[first + 128 * i];
    }
    return values;
}

float4 four_columns_or(Rows rows, uint row, uint start, uint first, uint size, float otherwise) {
    if (rows.data == 0) return float4(otherwise);
    return four_columns(row_of(rows, row) + start % rows.width, first, size, otherwise);
}

KERNEL(normalize_rows, NormArguments) {
    const uint start = group.x * args.size;
    float* input = row_of(args.input, group.y) + start;
    float mean = 0.0f, squares = 0.0f;
    if (args.centred != 0) {
        for (uint i = thread; i < args.size; i += 512) mean += dot(four_columns(input, i, args.size, 0.0f), float4(1.0f));
        mean = group_sum(mean, thread) / float(args.size);
    }
    for (uint i = thread; i < args.size; i += 512) {
        const float4 x = four_columns(input, i, args.size, mean) - mean;
        squares += dot(x, x);
    }
    const float factor = 1.0f / sqrt(group_sum(squares, thread) / float(args.size) + args.epsilon);
    for (uint i = thread; i < args.size; i += 512) {
        const float4 normed = (four_columns(input, i, args.size, 0.0f) - mean) * factor;
        const float4 results = normed * four_columns_or(args.gain, 0, start, i, args.size, 1.0f) +
                               four_columns_or(args.bias, 0, start, i, args.size, 0.0f) +
                               four_columns_or(args.residual, group.y, start, i, args.size, 0.0f);
        [unroll] for (uint j = 0; j < 4; ++j) {
            if (i + 128 * j < args.size) row_of(args.output, group.y)[start + i + 128 * j] = results[j];
        }
    }
}

float spread_value(Rows rows, uint row, uint column, uint width, float otherwise) {
    if (rows.data == 0) return otherwise;
    return row_of(rows, row)[rows.width == width ? column : column / (width / rows.width)];
}

KERNEL(combine_rows, ElementwiseArguments) {
    const uint column = group.x * 128 + thread, width = args.output.width;
    if (column >= width) return;
    const float input = spread_value(args.input, group.y, column, width, 0.0f);
    const float factor = spread_value(args.factor, group.y, column, width, 1.0f);
    const float residual = spread_value(args.residual, group.y, column, width, 0.0f);
    const float result = residual + args.scale * factor * activate(args.activation, input);
    row_of(args.output, group.y)[column] = args.bounded != 0 ? clamp(result, args.lowest, args.highest) : result;
}

KERNEL(arrange_rows, ArrangeArguments) {
    const uint index = group.x * 128 + thread, piece = index / args.padded_width, column = index % args.padded_width;
    if (piece >= args.n_groups) return;
    float value = 0.0f;
    if (column < args.width) value = row_of(args.input, group.y)[piece * args.step + column];
    row_of(args.output, group.y)[piece * args.out_step + column] = value;
}

// One thread moves a whole column, top down, so that it overwrites nothing still wanted.
KERNEL(keep_rows, KeepArguments) {
    const uint column = group.x * 128 + thread;
    if (column >= args.rows.width) return;
    for (uint i = 0; i < args.n_outputs; ++i) {
        row_of(args.rows, i)[column] = row_of(args.rows, ((uint*)args.outputs)[i])[column];
    }
}
