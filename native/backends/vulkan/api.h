// The Vulkan loader, which is opened at run time, and the one instance.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <string>

#include "backends/gpu/plugin.h"

namespace llama::vulkan {

#define LLAMA_VULKAN_FUNCTIONS(X)                                                                                      \
    X(vkAllocateCommandBuffers)                                                                                        \
    X(vkAllocateDescriptorSets)                                                                                        \
    X(vkAllocateMemory)                                                                                                \
    X(vkBeginCommandBuffer)                                                                                            \
    X(vkBindBufferMemory)                                                                                              \
    X(vkCmdBindDescriptorSets)                                                                                         \
    X(vkCmdBindPipeline)                                                                                               \
    X(vkCmdDispatch)                                                                                                   \
    X(vkCmdPipelineBarrier)                                                                                            \
    X(vkCreateBuffer)                                                                                                  \
    X(vkCreateCommandPool)                                                                                             \
    X(vkCreateComputePipelines)                                                                                        \
    X(vkCreateDescriptorPool)                                                                                          \
    X(vkCreateDescriptorSetLayout)                                                                                     \
    X(vkCreateDevice)                                                                                                  \
    X(vkCreateFence)                                                                                                   \
    X(vkCreatePipelineLayout)                                                                                          \
    X(vkCreateShaderModule)                                                                                            \
    X(vkDestroyBuffer)                                                                                                 \
    X(vkDestroyCommandPool)                                                                                            \
    X(vkDestroyDescriptorPool)                                                                                         \
    X(vkDestroyDescriptorSetLayout)                                                                                    \
    X(vkDestroyDevice)                                                                                                 \
    X(vkDestroyFence)                                                                                                  \
    X(vkDestroyPipeline)                                                                                               \
    X(vkDestroyPipelineLayout)                                                                                         \
    X(vkDestroyShaderModule)                                                                                           \
    X(vkEndCommandBuffer)                                                                                              \
    X(vkEnumerateDeviceExtensionProperties)                                                                            \
    X(vkEnumeratePhysicalDevices)                                                                                      \
    X(vkFreeMemory)                                                                                                    \
    X(vkGetBufferDeviceAddress)                                                                                        \
    X(vkGetBufferMemoryRequirements)                                                                                   \
    X(vkGetDeviceQueue)                                                                                                \
    X(vkGetPhysicalDeviceFeatures2)                                                                                    \
    X(vkGetPhysicalDeviceMemoryProperties)                                                                             \
    X(vkGetPhysicalDeviceMemoryProperties2)                                                                            \
    X(vkGetPhysicalDeviceProperties)                                                                                   \
    X(vkGetPhysicalDeviceProperties2)                                                                                  \
    X(vkGetPhysicalDeviceQueueFamilyProperties)                                                                        \
    X(vkMapMemory)                                                                                                     \
    X(vkQueueSubmit)                                                                                                   \
    X(vkQueueWaitIdle)                                                                                                 \
    X(vkResetFences)                                                                                                   \
    X(vkUpdateDescriptorSets)                                                                                          \
    X(vkWaitForFences)

struct Api {
    VkInstance instance = VK_NULL_HANDLE;
#define LLAMA_DECLARE(name) PFN_##name name = nullptr;
    LLAMA_VULKAN_FUNCTIONS(LLAMA_DECLARE)
#undef LLAMA_DECLARE
};

// It throws if the system has no Vulkan.
const Api& api();

std::string describe(VkResult result);

// The words complete "Vulkan could not ...".
template <class... Words>
void check(VkResult result, const Words&... action) {
    if (result >= VK_SUCCESS) return;
    const bool is_shortage = result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY;
    fail(is_shortage ? Status::device_memory : Status::backend, "Vulkan could not ", action..., ": ", describe(result));
}

// Owns an object of a device. `destroy` is a member of Api.
template <class Handle, auto destroy>
class Owned {
public:
    Owned() = default;
    Owned(const Owned&) = delete;
    Owned& operator=(const Owned&) = delete;
    ~Owned() {
        if (handle_ && !gpu::Lifetime::over()) (api().*destroy)(device_, handle_, nullptr);
    }

    // With any call that is shaped like vkCreateFence. It stays empty if that fails.
    template <class Create, class Info>
    [[nodiscard]] VkResult create(VkDevice device, Create create, const Info& info) {
        Handle made = VK_NULL_HANDLE;
        const VkResult result = create(device, &info, nullptr, &made);
        if (result == VK_SUCCESS) device_ = device, handle_ = made;
        return result;
    }

    const Handle& operator*() const { return handle_; }

private:
    VkDevice device_ = VK_NULL_HANDLE;
    Handle handle_ = VK_NULL_HANDLE;
};

} // namespace llama::vulkan
