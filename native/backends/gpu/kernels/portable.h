// What lets one Slang source be a kernel for Vulkan, CUDA and Metal. generate.py defines one TARGET_*.
//
//     KERNEL(name, Arguments) { ... }  at the start of a line. The body sees `args`, `group` (uint3) and `thread`.
//     SPECIALIZED(x)                   is Launch::variant where pipelines have constants, and else `x`, its equal.
//
// What the targets ask of a kernel:
// - Memory is reached by casting an address: ((float*)args.rows)[i]. Structs there and in `args` are laid out as in C,
//   and hold no vectors.
// - A vector in memory has two or four elements and is aligned to its whole size.
// - An index reaches less than 2 GiB from its address, since a driver may scale it in 32 bits.
// - The `groupshared` arrays of a file take at most 32 KiB in all: on Metal each of its kernels declares them all.
// - Every thread of a group reaches each barrier. GroupMemoryBarrierWithGroupSync orders `groupshared` memory alone.
// - A kernel's name is a C symbol on CUDA, so it cannot be that of a math function, such as `norm`.
#pragma once

#ifdef TARGET_CUDA

// The next launch may start at once, and this one waits for the results of the last. generate.py defines it.
void follow_last_launch() { __intrinsic_asm "follow_last_launch()"; }

#define ARGUMENTS(Arguments) uniform Arguments args
#define SPECIALIZED(x) uint(x)

#else

[vk::constant_id(0)] const uint launch_variant = 0;

void follow_last_launch() {}

#define ARGUMENTS(Arguments) ConstantBuffer<Arguments> args
#define SPECIALIZED(x) launch_variant

#endif

// clang-format off
#define KERNEL(name, Arguments)                                                                    \
    [shader("compute")] [numthreads(128, 1, 1)]                                                    \
    void name(ARGUMENTS(Arguments), uint3 group : SV_GroupID, uint3 thread : SV_GroupThreadID) {   \
        follow_last_launch();                                                                      \
        name##_body(args, group, thread.x);                                                        \
    }                                                                                              \
    [ForceInline] void name##_body(Arguments args, uint3 group, uint thread)
// clang-format on

#ifdef TARGET_SPIRV

// Slang's own conversions need 16-bit arithmetic, which a device may lack. These take and give scalars only.
#define f16tof32 float_of_half
#define f32tof16 half_of_float

float float_of_half(uint bits) {
    // clang-format off
    return (spirv_asm { result:$$float2 = OpExtInst glsl450 UnpackHalf2x16 $bits }).x;
    // clang-format on
}

// To the nearest, and to even on a tie. Vulkan's instruction rounds as the driver likes.
uint half_of_float(float value) {
    const uint sign = (asuint(value) >> 16) & 0x8000;
    const uint magnitude = asuint(value) & 0x7FFFFFFF;
    if (magnitude >= 0x47800000) return sign | (magnitude > 0x7F800000 ? 0x7E00 : 0x7C00);
    // Adding a half rounds to a multiple of 2^-24, the step of subnormal halves.
    if (magnitude < 0x38800000) return sign | (asuint(asfloat(magnitude) + 0.5f) - asuint(0.5f));
    return sign | ((magnitude - 0x38000000 + 0xFFF + ((magnitude >> 13) & 1)) >> 13);
}

#endif
