// Multiplies a warp's weights by a stage of tokens in shared memory.
#pragma once

#include "backends/cuda/kernels/units.cuh"

namespace llama::gpu {

using TileSums = float[tile_tokens / 8][4];

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#define FOUR(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define ALL_SUMS                                                                                                       \
    FOUR(0), FOUR(1), FOUR(2), FOUR(3), FOUR(4), FOUR(5), FOUR(6), FOUR(7), FOUR(8), FOUR(9), FOUR(10), FOUR(11),      \
        FOUR(12), FOUR(13), FOUR(14), FOUR(15)

// Hopper multiplies for four warps at once, in the background. This returns when the stage before is done.
DEVICE void multiply_stage(TileSums& sums, const uint4 (&weights)[4], uint stage, uint) {
    // Eight tokens are 1,024 bytes, and the swizzle spans 128.
    const uint64_t descriptor =
        (stage >> 4 & 0x3fff) | uint64_t{1} << 16 | uint64_t{1024 >> 4} << 32 | uint64_t{1} << 62;
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (uint i = 0; i < 4; ++i) {
        asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
                     "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
                     "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, "
                     "%40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, "
                     "%59, %60, %61, %62, %63"
                     "}, {%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
                     : ALL_SUMS
                     : "r"(weights[i].x), "r"(weights[i].y), "r"(weights[i].z), "r"(weights[i].w),
                       "l"(descriptor + 2 * i));
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

DEVICE void await_sums(TileSums& sums) { asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL_SUMS::"memory"); }

#undef ALL_SUMS
#undef FOUR

#else

DEVICE void multiply_stage(TileSums& sums, const uint4 (&weights)[4], uint stage, uint n_tokens) {
#pragma unroll
    for (uint eight = 0; eight < tile_tokens / 8; ++eight) {
        if (eight % 4 == 0 && 8 * eight >= n_tokens) break;
#pragma unroll
        for (uint half = 0; half < 2; ++half) {
            uint4 x;
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                         : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
                         : "r"(stage + 1024 * eight + cell_bytes * cell_in_stage(lane() % 8, 4 * half + lane() / 8)));
            multiply_add(sums[eight], weights[2 * half], x.x, x.y);
            multiply_add(sums[eight], weights[2 * half + 1], x.z, x.w);
        }
    }
}

DEVICE void await_sums(TileSums&) {}

#endif

} // namespace llama::gpu
