// The embedded kernels, loaded on one device.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "backends/cuda/context.h"
#include "backends/gpu/device.h"

namespace llama::cuda {

// One for each .cu file. embed.py writes the definition.
std::span<const void* const> fatbins();

struct Kernel {
    std::string name;
    CUfunction function = nullptr;
    bool starts_early = false; // it waits for the kernel before it by itself, so it may be launched while that runs
    size_t argument_bytes = 0; // 0 if the driver cannot tell
};

// Threads may share it.
class Modules {
public:
    explicit Modules(const Context& context);

    // The launch's kernel, made ready for it. The context must be current.
    const Kernel& prepare(const gpu::Launch& launch);

private:
    struct Loaded : Kernel {
        uint32_t max_shared_bytes = 0;
    };

    CUfunction find(const std::string& name) const;
    Loaded load(const std::string& name) const;

    std::vector<Owned<CUmodule, &Api::cuModuleUnload>> modules_;
    std::mutex mutex_;
    std::map<std::string, Loaded, std::less<>> kernels_;
};

} // namespace llama::cuda
