// The shared kernels as generate.py writes them into a plug-in.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/error.h"

namespace llama::gpu {

struct SpirvKernel {
    std::string_view name;
    std::span<const uint32_t> words; // a module whose entry point is "main"
};

struct MetalKernel {
    std::string_view name;
    const char* source; // the kernels of one file share it
};

std::span<const SpirvKernel> spirv_kernels();
std::span<const MetalKernel> metal_kernels();

template <class Kernel>
const Kernel& kernel_named(std::string_view name, std::span<const Kernel> kernels) {
    const auto found = std::ranges::find(kernels, name, &Kernel::name);
    if (found == kernels.end()) fail(Status::backend, "there is no GPU kernel named ", name);
    return *found;
}

} // namespace llama::gpu
