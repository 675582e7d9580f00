#include "backends/vulkan/device.h"

#include "backends/vulkan/buffer.h"
#include "backends/vulkan/queue.h"

namespace llama::vulkan {
namespace {

// Each costs memory and time to open, whether or not it is used.
constexpr uint32_t max_lanes = 3;

VkDevice create_device(const Card& card) {
    const std::vector<float> priorities(std::min(card.n_queues, max_lanes), 0.5f);
    const VkDeviceQueueCreateInfo queues = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                            .queueFamilyIndex = card.family,
                                            .queueCount = static_cast<uint32_t>(priorities.size()),
                                            .pQueuePriorities = priorities.data()};
    const VkPhysicalDeviceFeatures features = {.shaderInt64 = VK_TRUE};
    const VkPhysicalDeviceVulkan12Features newer = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                                    .scalarBlockLayout = VK_TRUE,
                                                    .bufferDeviceAddress = VK_TRUE};
    const char* const budget = VK_EXT_MEMORY_BUDGET_EXTENSION_NAME;
    const VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                     .pNext = &newer,
                                     .queueCreateInfoCount = 1,
                                     .pQueueCreateInfos = &queues,
                                     .enabledExtensionCount = card.has_budget ? 1u : 0u,
                                     .ppEnabledExtensionNames = &budget,
                                     .pEnabledFeatures = &features};
    VkDevice device = VK_NULL_HANDLE;
    check(api().vkCreateDevice(card.handle, &info, nullptr, &device), "open ", card.info.description);
    return device;
}

} // namespace

Device::Device(const Card& chosen)
    : card(chosen), handle_(create_device(card)), pipelines_(handle()), lanes_(std::min(card.n_queues, max_lanes)) {
    for (uint32_t i = 0; i < lanes_.size(); ++i) api().vkGetDeviceQueue(handle(), card.family, i, &lanes_[i].queue);
}

void Device::Close::operator()(VkDevice device) const {
    if (!gpu::Lifetime::over()) api().vkDestroyDevice(device, nullptr);
}

std::unique_ptr<gpu::Memory> Device::allocate(size_t bytes, gpu::Place place) {
    gpu::Lifetime::require();
    return std::make_unique<Buffer>(*this, bytes, place == gpu::Place::device ? Use::device : Use::host);
}

std::unique_ptr<gpu::Queue> Device::make_queue() {
    gpu::Lifetime::require();
    return vulkan::make_queue(*this, lanes_[n_queues_made_++ % std::max<size_t>(lanes_.size() - 1, 1)]);
}

std::unique_ptr<gpu::Queue> Device::make_upload_queue() {
    gpu::Lifetime::require();
    return vulkan::make_queue(*this, lanes_.back());
}

} // namespace llama::vulkan
