// The modules that drive GPUs. They lie beside the library, and each is loaded when it is first asked for.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "backends/gpu/device.h"
#include "graph/backend.h"

namespace llama {

// Of two that drive the same card, the earlier is preferred.
inline constexpr std::array<std::string_view, 3> gpu_apis{"cuda", "metal", "vulkan"};

// One card, as one API sees it.
struct Gpu {
    gpu::Driver* driver;
    int index;
    std::string name;
    std::unique_ptr<Backend> backend;

    const gpu::DeviceInfo& info() const { return driver->devices()[index]; }
    size_t free_bytes() const { return driver->free_bytes(index); }
};

struct PlugIn {
    std::vector<Gpu> gpus;
    std::string remark; // why there are none, or why some were left out
};

// For one of gpu_apis. It lasts as long as the process. A missing module or driver only leaves it without GPUs.
const PlugIn& plug_in(std::string_view api);

// The GPUs of a driver that is already loaded.
PlugIn plug_in_for(gpu::Driver& driver);

} // namespace llama
