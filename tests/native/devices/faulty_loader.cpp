// Takes the name of the Vulkan loader, and passes all on to it but the faults that a test asks for.
#include <dlfcn.h>

#include <string_view>

#include "faults.h"

Faults faults;

namespace {

PFN_vkAllocateMemory real_allocate;
PFN_vkQueueSubmit real_submit;
PFN_vkWaitForFences real_wait;
PFN_vkGetPhysicalDeviceFeatures2 real_features;

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info, const VkAllocationCallbacks* allocator,
                  VkDeviceMemory* memory) {
    if (faults.n_failing_allocations == 0) return real_allocate(device, info, allocator, memory);
    --faults.n_failing_allocations;
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* infos, VkFence fence) {
    return faults.submit != VK_SUCCESS ? faults.submit : real_submit(queue, count, infos, fence);
}

VkResult wait_for(VkDevice device, uint32_t count, const VkFence* fences, VkBool32 all, uint64_t timeout) {
    return faults.wait != VK_SUCCESS ? faults.wait : real_wait(device, count, fences, all, timeout);
}

void features(VkPhysicalDevice card, VkPhysicalDeviceFeatures2* all) {
    real_features(card, all);
    if (faults.hides_int64) all->features.shaderInt64 = VK_FALSE;
}

} // namespace

extern "C" PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
    // The link that comes with the headers is another name for the real one.
    static void* const loader = dlopen("libvulkan.so", RTLD_NOW | RTLD_LOCAL);
    if (!loader) return nullptr;
    const auto found =
        reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(loader, "vkGetInstanceProcAddr"))(instance, name);
    const auto replace = [found]<class Function>(Function& real, Function faulty) {
        real = reinterpret_cast<Function>(found);
        return reinterpret_cast<PFN_vkVoidFunction>(faulty);
    };
    const std::string_view wanted = name;
    if (wanted == "vkAllocateMemory") return replace(real_allocate, allocate);
    if (wanted == "vkQueueSubmit") return replace(real_submit, submit);
    if (wanted == "vkWaitForFences") return replace(real_wait, wait_for);
    if (wanted == "vkGetPhysicalDeviceFeatures2") return replace(real_features, features);
    return found;
}
