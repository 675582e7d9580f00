// Weights as floats, sixteen at a time.
#pragma once

#include "basics.h"
#include "formats.h"

struct Sixteen {
    float4 quads[4];
};

float4 four_halves(uint first, uint second) {
    return float4(from_half(first), from_half(first >> 16), from_half(second), from_half(second >> 16));
}

float4 four_bfloats(uint first, uint second) {
    return asfloat(uint4(first << 16, first & 0xffff0000u, second << 16, second & 0xffff0000u));
}

// Each byte plus 256. Setting bits is several times as fast as converting.
float4 four_raised_bytes(uint bytes) {
    return asfloat(uint4(bytes << 15, bytes << 7, bytes >> 1, bytes >> 9) & 0x007f8000 | 0x43800000);
}

DEVICE Sixteen decode(MatrixRow row, Format format, uint index) {
    const uint in_block = geometry_of(format.type).weights / 16, g = index % in_block;
    const Block block = find_block(row, format, index / in_block);
    Sixteen weights;
    if (format.type == F32) {
        [unroll] for (uint i = 0; i < 4; ++i) weights.quads[i] = asfloat(cell(block, 4 * g + i));
    } else if (is_float(format.type)) {
        [unroll] for (uint i = 0; i < 2; ++i) {
            const uint4 pairs = cell(block, 2 * g + i);
            const bool halves = format.type == F16;
            weights.quads[2 * i] = halves ? four_halves(pairs.x, pairs.y) : four_bfloats(pairs.x, pairs.y);
            weights.quads[2 * i + 1] = halves ? four_halves(pairs.z, pairs.w) : four_bfloats(pairs.z, pairs.w);
        }
    } else {
        const Codes found = unpack(format.type, block, g);
        [unroll] for (uint i = 0; i < 4; ++i) {
            weights.quads[i] =
                (four_raised_bytes(found.bytes[i]) - (256.0f + found.zero)) * found.scale + found.minimum;
        }
    }
    return weights;
}
