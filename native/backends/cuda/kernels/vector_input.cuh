// One token's input to a product, in shared memory.
#pragma once

#include "backends/cuda/kernels/eight.cuh"
#include "backends/cuda/kernels/units.cuh"

namespace llama::gpu {

// A chunk of the input, as [j][c] for the c-th lane's j-th sixteen columns.
struct CodeChunk {
    uint4 codes[4][4];
    struct alignas(8) {
        float scale;
        int sum; // of the codes
    } terms[4][4];
};

struct FloatChunk {
    float4 quads[16][4];
};

static_assert(sizeof(CodeChunk) == code_chunk_bytes && sizeof(FloatChunk) == float_chunk_bytes);

// This lane's share of a chunk, or zeros beyond the row's end.
DEVICE Eight load_share(Address floats, uint chunk, uint columns) {
    const uint first = chunk * chunk_columns + 8 * lane();
    if (first >= columns) return {};
    return load_eight(reinterpret_cast<const float*>(floats), first / 4);
}

DEVICE void keep_as_floats(const Eight& eight, FloatChunk& chunk) {
    const float* const x = eight.values;
    for (uint i = 0; i < 2; ++i)
        chunk.quads[lane() % 8 * 2 + i][lane() / 8] = {x[4 * i], x[4 * i + 1], x[4 * i + 2], x[4 * i + 3]};
}

// In blocks of 32, as on the CPU.
DEVICE void keep_as_codes(const Eight& eight, CodeChunk& chunk) {
    float largest = 0, poison = 0;
    for (const float x : eight.values) largest = fmaxf(largest, fabsf(x)), poison += x;
    largest = lane_max<4>(largest);
    const float inverse = largest > 1e-30f ? __fdividef(127, largest) : 0, scale = largest * (1.0f / 127);
    uint words[2];
    for (uint w = 0; w < 2; ++w) {
        // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
        const auto code = [&](uint i) { return __float_as_uint(fmaf(eight.values[4 * w + i], inverse, 12582912.0f)); };
        words[w] = __byte_perm(__byte_perm(code(0), code(1), 0x40), __byte_perm(code(2), code(3), 0x40), 0x5410);
    }
    const int sum = __dp4a(static_cast<int>(words[0]), 0x01010101, __dp4a(static_cast<int>(words[1]), 0x01010101, 0));
    const int total = lane_sum<2>(sum);
    // A NaN, which the maximum passes over, must still reach the result.
    const float checked_scale = fmaf(lane_sum<2>(poison), 0, scale);
    const uint j = lane() / 2 % 4, c = lane() / 8;
    reinterpret_cast<uint2*>(&chunk.codes[j][c])[lane() % 2] = {words[0], words[1]};
    if (lane() % 2 == 0) chunk.terms[j][c] = {checked_scale, total};
}

// A warp takes `at_once` chunks at a time, so that their loads overlap. Returns the sum of the squares of all its own.
template <uint at_once, bool has_gain>
DEVICE float keep_input(const ProductArguments& args, char* kept) {
    const Address input = input_of(args.input, args.pairs, args.columns, blockIdx.y);
    const uint n_chunks = count_chunks(args.columns);
    float squares = 0;
    for (uint first = warp(); first < n_chunks; first += at_once * count_warps()) {
        Eight eights[at_once], gains[at_once];
#pragma unroll
        for (uint i = 0; i < at_once; ++i) {
            eights[i] = load_share(input, first + i * count_warps(), args.columns);
            if (has_gain) gains[i] = load_share(args.norm.gain, first + i * count_warps(), args.columns);
        }
#pragma unroll
        for (uint i = 0; i < at_once; ++i) {
            const uint chunk = first + i * count_warps();
            if (chunk >= n_chunks) break;
            for (uint k = 0; has_gain && k < 8; ++k) {
                squares += eights[i].values[k] * eights[i].values[k];
                eights[i].values[k] *= gains[i].values[k];
            }
            if (is_float(args.products[0].linear.matrix.type)) {
                keep_as_floats(eights[i], reinterpret_cast<FloatChunk*>(kept)[chunk]);
            } else {
                keep_as_codes(eights[i], reinterpret_cast<CodeChunk*>(kept)[chunk]);
            }
        }
    }
    return has_gain ? lane_sum<32>(squares) : 0;
}

} // namespace llama::gpu
