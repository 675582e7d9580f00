#pragma once

#include "backends/vulkan/device.h"

namespace llama::vulkan {

// The first two are Places. Arguments are written once by the host, and read at each launch.
enum class Use { device, host, arguments };

// A buffer with an allocation of its own. For arguments, `host` is its start, and there is no address.
class Buffer final : public gpu::Memory {
public:
    Buffer(Device& device, size_t bytes, Use use);
    ~Buffer() override { device_.bytes_taken -= bytes_taken_; }

    VkBuffer handle() const { return *buffer_; }

private:
    VkResult allocate(Use use);

    Device& device_;
    Owned<VkDeviceMemory, &Api::vkFreeMemory> memory_;
    Owned<VkBuffer, &Api::vkDestroyBuffer> buffer_;
    size_t bytes_taken_ = 0;
};

} // namespace llama::vulkan
