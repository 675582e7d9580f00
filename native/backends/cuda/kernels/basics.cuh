// Brings in the headers that the twins share with the Slang kernels. gpu/kernels/basics.h says the same in Slang.
#pragma once

#include <cuda_fp16.h>

#include "backends/gpu/kernels/geometry.h"
#include "backends/gpu/kernels/twins.h"

#define DEVICE __device__ __forceinline__

namespace llama::gpu {

DEVICE uint4 operator>>(uint4 a, uint n) { return {a.x >> n, a.y >> n, a.z >> n, a.w >> n}; }
DEVICE uint4 operator<<(uint4 a, uint n) { return {a.x << n, a.y << n, a.z << n, a.w << n}; }
DEVICE uint4 operator&(uint4 a, uint n) { return {a.x & n, a.y & n, a.z & n, a.w & n}; }
DEVICE uint4 operator^(uint4 a, uint n) { return {a.x ^ n, a.y ^ n, a.z ^ n, a.w ^ n}; }
DEVICE uint4 operator*(uint4 a, uint n) { return {a.x * n, a.y * n, a.z * n, a.w * n}; }
DEVICE uint4 operator|(uint4 a, uint4 b) { return {a.x | b.x, a.y | b.y, a.z | b.z, a.w | b.w}; }
DEVICE uint4 operator^(uint4 a, uint4 b) { return {a.x ^ b.x, a.y ^ b.y, a.z ^ b.z, a.w ^ b.w}; }
DEVICE uint4 operator+(uint4 a, uint4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

extern __shared__ __align__(1024) char shared_memory[];

// For weights alone: the compiler may move these loads above await_last_launch.
template <class T>
DEVICE T load_global(Address at, int i = 0) {
    return __ldg(reinterpret_cast<const T*>(at) + i);
}

// A kernel that brings blocks into shared memory first gives their offsets as addresses.
template <class T>
DEVICE T load_weights(Address at, int i = 0) {
#ifdef BLOCKS_IN_SHARED_MEMORY
    return reinterpret_cast<const T*>(shared_memory + static_cast<uint>(at))[i];
#else
    return load_global<T>(at, i);
#endif
}

DEVICE uint4 load_cell(Address cells, uint i) { return load_weights<uint4>(cells, i); }
DEVICE uint load_word(Address at) { return load_weights<uint>(at); }
DEVICE uint load_short(Address at) { return load_weights<uint16_t>(at); }
DEVICE uint load_byte(Address at) { return load_weights<uint8_t>(at); }
DEVICE uint load_entry(Address codebook, uint i) { return load_global<uint>(codebook, i); }

DEVICE float from_half(uint bits) { return __half2float(__ushort_as_half(static_cast<uint16_t>(bits))); }
DEVICE float from_bits(uint bits) { return __uint_as_float(bits); }
DEVICE uint count_bits(uint bits) { return __popc(bits); }

DEVICE uint look_up(uint indices, uint4 table) {
    const uint nibbles = __byte_perm(indices | indices >> 4, 0, 0x0020);
    const uint low = __byte_perm(table.x, table.y, nibbles), high = __byte_perm(table.z, table.w, nibbles);
    return __byte_perm(low, high, 0x3210 | (nibbles >> 1 & 0x4444));
}

// clang-format off
#include "backends/gpu/kernels/formats.h"
#include "backends/gpu/kernels/values.h"
#include "backends/gpu/kernels/pairs.h"
#include "backends/gpu/kernels/batch.h"
// clang-format on

// From Hopper on, a launch starts while the last one runs, and may read weights until it has to wait for that.
DEVICE void let_next_launch_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

DEVICE void await_last_launch() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Into the second-level cache, in the background. Both are multiples of 16.
DEVICE void prefetch([[maybe_unused]] Address start, [[maybe_unused]] uint bytes) {
#if __CUDA_ARCH__ >= 900
    if (bytes > 0) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}

DEVICE void prefetch_line(Address start) { asm volatile("prefetch.global.L2 [%0];" ::"l"(start)); }

// Copies a cell into shared memory, in the background from Ampere on. Copies are awaited in the sets that end_copies
// ends.
DEVICE void start_copy(uint offset, const uint4* from) {
#if __CUDA_ARCH__ >= 800
    const uint to = static_cast<uint>(__cvta_generic_to_shared(shared_memory)) + offset;
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
#else
    *reinterpret_cast<uint4*>(shared_memory + offset) = *from;
#endif
}

DEVICE void end_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int n_sets_left>
DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(n_sets_left) : "memory");
#endif
}

DEVICE float score_of(const AttentionArguments& args, float product) {
    const float score = args.scale * product;
    return args.cap > 0 ? args.cap - __fdividef(2 * args.cap, 1 + __expf(__fdividef(2 * score, args.cap))) : score;
}

DEVICE uint lane() { return threadIdx.x % 32; }
DEVICE uint warp() { return threadIdx.x / 32; }
DEVICE uint count_warps() { return blockDim.x / 32; }

// Over each `width` neighbouring lanes.
template <uint width>
DEVICE auto lane_sum(auto value) {
    for (uint step = 1; step < width; step *= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

template <uint width>
DEVICE float lane_max(float value) {
    for (uint step = 1; step < width; step *= 2) value = fmaxf(value, __shfl_xor_sync(~0u, value, step));
    return value;
}

} // namespace llama::gpu
