// Halves, and a warp's product of 16 by 16 of them with 16 by 8.
#pragma once

#include "backends/cuda/kernels/basics.cuh"

namespace llama::gpu {

DEVICE uint as_word(__half2 pair) { return reinterpret_cast<uint&>(pair); }
DEVICE __half2 as_halves(uint pair) { return reinterpret_cast<__half2&>(pair); }

// What is too large saturates.
DEVICE uint two_halves(float low, float high) {
#if __CUDA_ARCH__ >= 800
    uint pair;
    asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    const auto bounded = [](float x) { return fabsf(x) > 65504 ? copysignf(65504, x) : x; };
    return as_word(__floats2half2_rn(bounded(low), bounded(high)));
#endif
}

// Lane 4r + c brings four halves of rows r and r + 8 of A (`a` is top, bottom, top, bottom), and the matching four of
// column r of B. It keeps the sums of those rows with columns 2c and 2c + 1.
DEVICE void multiply_add(float (&sums)[4], uint4 a, uint b_low, uint b_high) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high));
#else
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};"
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high));
#endif
}

} // namespace llama::gpu
