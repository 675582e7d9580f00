// Takes the name of the Vulkan loader, and passes all on to it but the faults that a test asks for.
#include <dlfcn.h>

#include <array>
#include <string_view>

#include "faults.h"

Faults faults;

namespace {

PFN_vkAllocateMemory real_allocate;
PFN_vkQueueSubmit real_submit;
PFN_vkWaitForFences real_wait;
PFN_vkGetPhysicalDeviceFeatures2 real_features;
PFN_vkGetPhysicalDeviceQueueFamilyProperties real_families;
PFN_vkCreateDevice real_create_device;
PFN_vkGetDeviceQueue real_get_queue;
PFN_vkQueueWaitIdle real_wait_idle;

// The handles that it gives out point to these, and each is the device's first queue.
std::array<VkQueue, 4> queues;

VkQueue* behind(VkQueue handle) { return reinterpret_cast<VkQueue*>(handle); }

void families(VkPhysicalDevice card, uint32_t* count, VkQueueFamilyProperties* all) {
    real_families(card, count, all);
    for (uint32_t i = 0; all && i < *count; ++i) all[i].queueCount = queues.size();
}

VkResult create_device(VkPhysicalDevice card, const VkDeviceCreateInfo* wanted, const VkAllocationCallbacks* allocator,
                       VkDevice* device) {
    VkDeviceCreateInfo info = *wanted;
    VkDeviceQueueCreateInfo only = *info.pQueueCreateInfos;
    only.queueCount = 1, info.pQueueCreateInfos = &only;
    return real_create_device(card, &info, allocator, device);
}

void get_queue(VkDevice device, uint32_t family, uint32_t index, VkQueue* queue) {
    real_get_queue(device, family, 0, &queues[index]);
    *queue = reinterpret_cast<VkQueue>(&queues[index]);
}

VkResult wait_idle(VkQueue queue) { return real_wait_idle(*behind(queue)); }

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info, const VkAllocationCallbacks* allocator,
                  VkDeviceMemory* memory) {
    if (faults.n_failing_allocations == 0) return real_allocate(device, info, allocator, memory);
    --faults.n_failing_allocations;
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* infos, VkFence fence) {
    faults.last_queue = behind(queue) - queues.data();
    return faults.submit != VK_SUCCESS ? faults.submit : real_submit(*behind(queue), count, infos, fence);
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
    if (wanted == "vkGetPhysicalDeviceQueueFamilyProperties") return replace(real_families, families);
    if (wanted == "vkCreateDevice") return replace(real_create_device, create_device);
    if (wanted == "vkGetDeviceQueue") return replace(real_get_queue, get_queue);
    if (wanted == "vkQueueWaitIdle") return replace(real_wait_idle, wait_idle);
    return found;
}
