#include "backends/vulkan/card.h"

namespace llama::vulkan {
namespace {

using Kind = gpu::DeviceInfo::Kind;

bool has_extension(VkPhysicalDevice card, std::string_view name) {
    uint32_t count = 0;
    check(api().vkEnumerateDeviceExtensionProperties(card, nullptr, &count, nullptr), "list a device's extensions");
    std::vector<VkExtensionProperties> all(count);
    check(api().vkEnumerateDeviceExtensionProperties(card, nullptr, &count, all.data()), "list a device's extensions");
    return std::ranges::any_of(all, [&](const auto& extension) { return extension.extensionName == name; });
}

template <class Properties>
Properties properties_of(VkPhysicalDevice card, VkStructureType type) {
    Properties wanted = {.sType = type};
    VkPhysicalDeviceProperties2 chain = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &wanted};
    api().vkGetPhysicalDeviceProperties2(card, &chain);
    return wanted;
}

// The first thing that the kernels need and the device lacks, or null.
const char* lack_of(VkPhysicalDevice card, const VkPhysicalDeviceProperties& properties) {
    if (properties.apiVersion < VK_API_VERSION_1_2) return "Vulkan 1.2";
    VkPhysicalDeviceVulkan12Features newer = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
    VkPhysicalDeviceFeatures2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &newer};
    api().vkGetPhysicalDeviceFeatures2(card, &all);
    if (!newer.bufferDeviceAddress) return "bufferDeviceAddress";
    if (!newer.scalarBlockLayout) return "scalarBlockLayout";
    if (!all.features.shaderInt64) return "shaderInt64";
    if (properties.limits.maxComputeSharedMemorySize < gpu::max_group_bytes) return "32 KiB of shared memory";
    return nullptr;
}

Kind kind_of(VkPhysicalDeviceType type) {
    if (type == VK_PHYSICAL_DEVICE_TYPE_CPU) return Kind::software;
    return type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? Kind::discrete : Kind::integrated;
}

uint32_t largest_local_heap(const VkPhysicalDeviceMemoryProperties& memory) {
    const std::span heaps(memory.memoryHeaps, memory.memoryHeapCount);
    const auto local_bytes = [](const VkMemoryHeap& heap) {
        return heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT ? heap.size : 0;
    };
    return static_cast<uint32_t>(std::ranges::max_element(heaps, {}, local_bytes) - heaps.begin());
}

// Only extensions tell.
int count_processors(VkPhysicalDevice card, Kind kind) {
    if (has_extension(card, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) {
        const auto type = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV;
        return static_cast<int>(properties_of<VkPhysicalDeviceShaderSMBuiltinsPropertiesNV>(card, type).shaderSMCount);
    }
    if (has_extension(card, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) {
        const auto type = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD;
        const auto cores = properties_of<VkPhysicalDeviceShaderCoreProperties2AMD>(card, type);
        return static_cast<int>(cores.activeComputeUnitCount);
    }
    return kind == Kind::discrete ? 32 : 8;
}

} // namespace

Card::Card(VkPhysicalDevice physical) : handle(physical) {
    VkPhysicalDeviceProperties properties = {};
    api().vkGetPhysicalDeviceProperties(handle, &properties);
    if (const char* lack = lack_of(handle, properties))
        fail(Status::backend, properties.deviceName, " is left out: it lacks ", lack);

    uint32_t n_families = 0;
    api().vkGetPhysicalDeviceQueueFamilyProperties(handle, &n_families, nullptr);
    std::vector<VkQueueFamilyProperties> families(n_families);
    api().vkGetPhysicalDeviceQueueFamilyProperties(handle, &n_families, families.data());
    for (uint32_t i = 0; i < n_families; ++i) {
        // A family without graphics is best, since the desktop does not wait behind it.
        const VkQueueFlags flags = families[i].queueFlags;
        if (flags & VK_QUEUE_COMPUTE_BIT && (n_queues == 0 || !(flags & VK_QUEUE_GRAPHICS_BIT)))
            family = i, n_queues = families[i].queueCount;
    }
    if (n_queues == 0) fail(Status::backend, properties.deviceName, " is left out: it has no compute queue");

    api().vkGetPhysicalDeviceMemoryProperties(handle, &memory);
    heap = largest_local_heap(memory);
    has_budget = has_extension(handle, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);

    const auto newer = properties_of<VkPhysicalDeviceVulkan11Properties>(
        handle, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
    info = {properties.deviceName, kind_of(properties.deviceType), memory.memoryHeaps[heap].size};
    std::ranges::copy(newer.deviceUUID, info.uuid.begin());

    VkDeviceSize largest = std::min(newer.maxMemoryAllocationSize, memory.memoryHeaps[heap].size);
    if (properties.apiVersion >= VK_API_VERSION_1_3) {
        const auto type = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES;
        largest = std::min(largest, properties_of<VkPhysicalDeviceVulkan13Properties>(handle, type).maxBufferSize);
    }
    // Less what aligning may add, ours and the driver's.
    constexpr VkDeviceSize slack = 1 << 20;
    traits = {.max_allocation = (largest - slack) / slack * slack,
              .n_processors = std::max(count_processors(handle, info.kind), 1)};
    // Each has an allocation, of which a driver may allow only 4,096, for all contexts and their weights and pages.
    traits.max_recordings = properties.limits.maxMemoryAllocationCount / 4;
}

std::optional<size_t> Card::budget() const {
    if (!has_budget) return std::nullopt;
    VkPhysicalDeviceMemoryBudgetPropertiesEXT heaps = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
    VkPhysicalDeviceMemoryProperties2 chain = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                               .pNext = &heaps};
    api().vkGetPhysicalDeviceMemoryProperties2(handle, &chain);
    return heaps.heapBudget[heap] - std::min(heaps.heapUsage[heap], heaps.heapBudget[heap]);
}

} // namespace llama::vulkan
