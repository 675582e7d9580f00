// A warp's way through a unit's weights. Lane 4r + c has row r of both strips, and the c-th 64 columns of each chunk.
#pragma once

#include "backends/cuda/kernels/tensor_cores.cuh"

namespace llama::gpu {

// Calls the body with the type as a constant.
DEVICE void with_type(uint type, auto body) {
#define TRY(known)                                                                                                     \
    if (type == known) return body.template operator()<known>();
    FOR_EACH_TYPE(TRY)
#undef TRY
}

DEVICE Format in_strips(uint type) { return {type, false, true}; }

DEVICE const Product& product_of(const ProductArguments& args, uint group) {
    return args.products[(group >= args.products[1].first_group) + (group >= args.products[2].first_group)];
}

DEVICE Finish finish_of(const ProductArguments& args, uint expert) {
    return {args.residual, args.activation, args.scale, args.pairs.choices, expert};
}

DEVICE uint count_chunks(uint columns) { return (columns + chunk_columns - 1) / chunk_columns; }

DEVICE uint staged_row(Pairs pairs, uint pair) { return pairs.shares_input ? pair / pairs.choices : pair; }

// Tiles take their input in stages of 128 tokens by 64 columns. A token's cells are permuted by its number, so that
// neighbouring tokens fall in different banks.
DEVICE uint count_steps(uint columns) { return 4 * count_chunks(columns); }
DEVICE uint cell_in_stage(uint token, uint cell) { return 8 * token + (cell ^ token % 8); }
DEVICE uint cell_in_tiles(uint row, uint n_steps, uint step, uint cell) {
    return (row / tile_tokens * n_steps + step) * (stage_bytes / cell_bytes) + cell_in_stage(row % tile_tokens, cell);
}

// Of the row's strip.
DEVICE Address start_of(MatrixRow row) { return row.bodies & ~Address{127}; }

// Where the j-th sixteen of a chunk's c-th 64 columns are: in which of its blocks, and which sixteen of that.
template <uint type>
DEVICE uint2 locate(uint c, uint j) {
    constexpr uint size = geometry_of(type).weights;
    if constexpr (size == 32) {
        return {2 * c + j / 2, j % 2};
    } else {
        return {c / (size / 64), c % (size / 64) * 4 | j};
    }
}

// Asks for the first chunks of a unit, and for all its scales. Two threads call it, as sides 0 and 1.
DEVICE void prefetch_unit(const Product& product, uint type, uint expert, uint unit, uint side, uint n_chunks) {
    const Matrix& matrix = product.linear.matrix;
    const Geometry shape = geometry_of(type);
    const MatrixRow row = find_unit_row(product, in_strips(type), expert, unit, side, 0);
    const Address start = start_of(row);
    const uint block_bytes = shape.cells * cell_bytes * strip_rows, all_bodies = matrix.n_blocks * block_bytes;
    prefetch(start, min(n_chunks * chunk_columns / shape.weights * block_bytes, all_bodies));
    prefetch(start + all_bodies, matrix.strip_bytes - all_bodies);
}

struct Unit {
    DEVICE Unit(const Product& product, uint type, uint expert, uint unit) : n_blocks(product.linear.matrix.n_blocks) {
        for (uint side = 0; side < 2; ++side)
            rows[side] = find_unit_row(product, in_strips(type), expert, unit, side, lane() / 4);
    }

    struct Place {
        Block block;
        uint g;
    };

    // Of the lane's j-th sixteen weights in a chunk. Beyond the last block it gives that again, to meet zeros.
    template <uint type>
    DEVICE Place find(uint side, uint chunk, uint j) const {
        constexpr uint per_chunk = chunk_columns / geometry_of(type).weights;
        const auto [within, g] = locate<type>(lane() % 4, j);
        const uint index = per_chunk == 1 ? chunk : min(chunk * per_chunk + within, n_blocks - 1);
        return {find_block(rows[side], in_strips(type), index), g};
    }

    template <uint type>
    static DEVICE uint chunk_bytes() {
        return chunk_columns / geometry_of(type).weights * geometry_of(type).cells * cell_bytes * strip_rows;
    }

    template <uint type>
    DEVICE void prefetch_chunks(uint first, uint count) const {
        const uint n_whole = n_blocks / (chunk_columns / geometry_of(type).weights);
        if (first >= n_whole || lane() != 0) return;
#pragma unroll 1
        for (uint side = 0; side < 2; ++side) {
            prefetch(start_of(side == 0 ? rows[0] : rows[1]) + first * chunk_bytes<type>(),
                     min(count, n_whole - first) * chunk_bytes<type>());
        }
    }

    // Sixteen weights, as eight pairs of halves.
    template <uint type>
    DEVICE void decode(uint side, uint chunk, uint j, uint (&pairs)[8]) const {
        const auto [block, g] = find<type>(side, chunk, j);
        if constexpr (type == F32) {
            for (uint i = 0; i < 4; ++i) {
                const uint4 floats = cell(block, 4 * g + i);
                pairs[2 * i] = two_halves(from_bits(floats.x), from_bits(floats.y));
                pairs[2 * i + 1] = two_halves(from_bits(floats.z), from_bits(floats.w));
            }
        } else if constexpr (type == F16 || type == BF16) {
            const uint4 low = cell(block, 2 * g), high = cell(block, 2 * g + 1);
            const uint words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
            for (uint i = 0; i < 8; ++i) {
                pairs[i] =
                    type == F16 ? words[i] : two_halves(from_bits(words[i] << 16), from_bits(words[i] & 0xffff0000));
            }
        } else {
            // A byte under 0x64 is a half that is 1,024 more.
            const Codes found = unpack(type, block, g);
            const __half2 zero = __float2half2_rn(1024 + found.zero),
                          scale = as_halves(two_halves(found.scale, found.scale));
            const __half2 minimum = __float2half2_rn(found.minimum);
            const uint words[] = {found.bytes.x, found.bytes.y, found.bytes.z, found.bytes.w};
            for (uint i = 0; i < 8; ++i) {
                const __half2 raised = as_halves(__byte_perm(words[i / 2], 0x64646464, i % 2 ? 0x4342 : 0x4140));
                pairs[i] = as_word(__hfma2(__hsub2(raised, zero), scale, minimum));
            }
        }
    }

    // The same of both strips, as four matrices for the tensor cores.
    template <uint type>
    DEVICE void decode(uint chunk, uint j, uint4 (&fragments)[4]) const {
        uint top[8], bottom[8];
        decode<type>(0, chunk, j, top);
        decode<type>(1, chunk, j, bottom);
        for (uint i = 0; i < 4; ++i) fragments[i] = {top[2 * i], bottom[2 * i], top[2 * i + 1], bottom[2 * i + 1]};
    }

    MatrixRow rows[2];
    uint n_blocks;
};

} // namespace llama::gpu
