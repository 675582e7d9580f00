// How each format's blocks lie on a device. This is Slang, CUDA and C++ alike.
//
// A block is a head, a body of whole 16-byte cells, and a tail. A strip holds its rows' bodies as [block][cell][row],
// so that every load is wide and aligned and neighbouring threads read neighbouring bytes. Then come their heads and
// tails, as [block][row]. Floats count as blocks of 32.
#pragma once

#include "arguments.h"

#ifdef __CUDACC__
#define INLINE constexpr __host__ __device__ __forceinline__
#elif defined(__cplusplus)
#define INLINE inline
#else
#define INLINE [ForceInline]
#endif

#ifdef __cplusplus
namespace llama::gpu {
#endif

// GGUF's ids.
static const uint F32 = 0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8, Q2_K = 10, Q3_K = 11, Q4_K = 12,
                  Q5_K = 13, Q6_K = 14, IQ2_XXS = 16, IQ2_XS = 17, IQ3_XXS = 18, IQ1_S = 19, IQ4_NL = 20, IQ3_S = 21,
                  IQ2_S = 22, IQ4_XS = 23, IQ1_M = 29, BF16 = 30, TQ1_0 = 34, TQ2_0 = 35, MXFP4 = 39, NVFP4 = 40,
                  Q1_0 = 41;

static const uint cell_bytes = 16;

struct Geometry {
    uint weights;
    uint head, cells, tail;
};

INLINE Geometry geometry(uint weights, uint head, uint cells, uint tail) {
    const Geometry result = {weights, head, cells, tail};
    return result;
}

INLINE Geometry geometry_of(uint type) {
    switch (type) {
    case F32: return geometry(32, 0, 8, 0);
    case F16:
    case BF16: return geometry(32, 0, 4, 0);
    case Q4_0:
    case IQ4_NL: return geometry(32, 2, 1, 0);
    case Q4_1: return geometry(32, 4, 1, 0);
    case Q5_0: return geometry(32, 6, 1, 0);
    case Q5_1: return geometry(32, 8, 1, 0);
    case Q8_0: return geometry(32, 2, 2, 0);
    case Q2_K: return geometry(256, 0, 5, 4);
    case Q3_K: return geometry(256, 0, 6, 14);
    case Q4_K: return geometry(256, 0, 9, 0);
    case Q5_K: return geometry(256, 0, 11, 0);
    case Q6_K: return geometry(256, 0, 13, 2);
    case IQ2_XXS: return geometry(256, 2, 4, 0);
    case IQ2_XS: return geometry(256, 2, 4, 8);
    case IQ2_S: return geometry(256, 2, 5, 0);
    case IQ3_XXS: return geometry(256, 2, 6, 0);
    case IQ3_S: return geometry(256, 2, 4, 44);
    case IQ1_S: return geometry(256, 2, 3, 0);
    case IQ1_M: return geometry(256, 0, 3, 8);
    case IQ4_XS: return geometry(256, 8, 8, 0);
    case TQ1_0: return geometry(256, 0, 3, 6);
    case TQ2_0: return geometry(256, 0, 4, 2);
    case MXFP4: return geometry(32, 1, 1, 0);
    case NVFP4: return geometry(64, 4, 2, 0);
    default: return geometry(128, 2, 1, 0); // Q1_0
    }
}

INLINE bool is_float(uint type) { return type == F32 || type == F16 || type == BF16; }

#undef INLINE

#ifdef __cplusplus
} // namespace llama::gpu
#endif
