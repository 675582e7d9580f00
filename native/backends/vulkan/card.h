// What is known of a physical device without opening it.
#pragma once

#include <optional>

#include "backends/vulkan/api.h"

namespace llama::vulkan {

struct Card {
    // It throws if the device cannot run the kernels.
    explicit Card(VkPhysicalDevice physical);

    // What the driver would still let this process take of `heap`, if it says.
    std::optional<size_t> budget() const;

    VkPhysicalDevice handle;
    gpu::DeviceInfo info = {};
    gpu::Traits traits = {};
    VkPhysicalDeviceMemoryProperties memory = {};
    uint32_t heap = 0; // where Place::device is
    uint32_t family = 0;
    uint32_t n_queues = 0;
    bool has_budget = false;
};

} // namespace llama::vulkan
