// Reads keys and values, eight dimensions at a time.
#pragma once

#include "decode.h"
#include "values.h"

#include "batch.h"

struct Eight {
    float4 low, high;
};

// Where the scales of a quantized row begin, in words.
uint first_scale(uint type, uint size) { return type == Q8_0 ? size / 4 : size / 8; }

// `type` is the row's own, for the compiler to know. Beyond the row's size come zeros.
DEVICE Eight read_eight(Address head, Stored stored, uint type, uint index) {
    const Address row = head + stored.offset;
    Eight eight;
    if (type == F16) {
        const uint4 halves = ((uint4*)row)[index];
        eight.low = four_halves(halves.x, halves.y);
        eight.high = four_halves(halves.z, halves.w);
        return eight;
    }
    uint2 bytes = ((uint2*)row)[type == Q8_0 ? index : index / 4 * 2 + index % 2];
    bytes = type == Q8_0 ? bytes ^ each_byte * 128 : bytes >> index / 2 % 2 * 4 & each_byte * 15;
    const float zero = type == Q8_0 ? 256.0f + 128.0f : 256.0f + 8.0f;
    const float scale = from_half(((uint*)row)[first_scale(type, stored.size) + index / 4]);
    eight.low = (four_raised_bytes(bytes.x) - zero) * scale;
    eight.high = (four_raised_bytes(bytes.y) - zero) * scale;
    return eight;
}
