// What the headers that the twins share are written in. cuda/kernels/basics.cuh says the same in CUDA.
#pragma once

#include "geometry.h"
#include "portable.h"

#define DEVICE [ForceInline]

DEVICE uint4 make_uint4(uint x, uint y, uint z, uint w) { return uint4(x, y, z, w); }

// Weights, which no kernel writes. Each is aligned to its size.
DEVICE uint4 load_cell(Address cells, uint i) { return ((uint4*)cells)[i]; }
DEVICE uint load_word(Address at) { return ((uint*)at)[0]; }
DEVICE uint load_short(Address at) { return load_word(at - (uint(at) & 2)) >> (uint(at) & 2) * 8 & 0xffff; }
DEVICE uint load_byte(Address at) { return load_word(at - (uint(at) & 3)) >> (uint(at) & 3) * 8 & 0xff; }
DEVICE uint load_entry(Address codebook, uint i) { return ((uint*)codebook)[i]; }

DEVICE float from_half(uint bits) { return f16tof32(bits & 0xffff); }
DEVICE float from_bits(uint bits) { return asfloat(bits); }
DEVICE uint count_bits(uint bits) { return countbits(bits); }

// Replaces each byte, which is below 16, with that byte of the table.
DEVICE uint look_up(uint indices, uint4 table) {
    uint result = 0;
    [unroll] for (uint shift = 0; shift < 32; shift += 8) {
        const uint i = indices >> shift;
        const uint low = (i & 4) != 0 ? table.y : table.x, high = (i & 4) != 0 ? table.w : table.z;
        result |= (((i & 8) != 0 ? high : low) >> (i & 3) * 8 & 0xff) << shift;
    }
    return result;
}
