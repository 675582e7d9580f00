#pragma once

#include "backends/cuda/kernels/basics.cuh"

namespace llama::gpu {

// A lane's share of a row of floats.
struct Eight {
    float values[8];

    DEVICE float& operator[](uint i) { return values[i]; }
    DEVICE float operator[](uint i) const { return values[i]; }
};

DEVICE Eight load_eight(const float* floats, uint first_quad = 0) {
    const float4* const quads = reinterpret_cast<const float4*>(floats);
    const float4 low = quads[first_quad], high = quads[first_quad + 1];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

} // namespace llama::gpu
