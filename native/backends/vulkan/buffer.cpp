#include "backends/vulkan/buffer.h"

namespace llama::vulkan {
namespace {

constexpr VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags mapped = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags cached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

// Best first. Memory that is both local and mapped may be absent, or a small window that is full.
std::vector<VkMemoryPropertyFlags> wishes_for(Use use) {
    if (use == Use::device) return {local};
    return {use == Use::host ? mapped | cached : mapped | local, mapped};
}

// Drivers list a type before those with more properties, so the first that will do is the plainest.
std::optional<uint32_t> find_type(const Card& card, const VkMemoryRequirements& needs, VkMemoryPropertyFlags wish) {
    for (uint32_t i = 0; i < card.memory.memoryTypeCount; ++i) {
        const auto [flags, heap] = card.memory.memoryTypes[i];
        const bool suits = (flags & wish) == wish && (flags & ~(local | mapped | cached)) == 0;
        const bool fits = needs.size <= card.memory.memoryHeaps[heap].size && (wish != local || heap == card.heap);
        if (needs.memoryTypeBits >> i & 1 && suits && fits) return i;
    }
    return std::nullopt;
}

} // namespace

Buffer::Buffer(Device& device, size_t bytes, Use use) : device_(device) {
    const Card& card = device.card;
    const auto require = [&](VkResult result) {
        check(result, "allocate ", divide_up<size_t>(bytes, 1024), " KiB for ", card.info.description);
    };
    if (bytes > card.traits.max_allocation)
        fail(Status::device_memory, card.info.description, " is out of memory: it gives at most ",
             card.traits.max_allocation, " bytes at once, and ", bytes, " are needed");

    constexpr VkBufferUsageFlags addressed =
        VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
    constexpr VkBufferUsageFlags uniform = VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT;
    const VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                     .size = bytes + gpu::memory_alignment,
                                     .usage = use == Use::arguments ? uniform : addressed};
    require(buffer_.create(device.handle(), api().vkCreateBuffer, info));
    require(allocate(use));
    require(api().vkBindBufferMemory(device.handle(), *buffer_, *memory_, 0));

    if (use != Use::device) {
        void* start = nullptr;
        require(api().vkMapMemory(device.handle(), *memory_, 0, VK_WHOLE_SIZE, 0, &start));
        host = static_cast<std::byte*>(start);
    }
    if (use != Use::arguments) {
        const VkBufferDeviceAddressInfo which = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                                 .buffer = *buffer_};
        const gpu::Address start = api().vkGetBufferDeviceAddress(device.handle(), &which);
        address = round_up<gpu::Address>(start, gpu::memory_alignment);
        if (host) host += address - start;
    }
    if (use == Use::device) device.bytes_taken += bytes_taken_ = bytes;
}

VkResult Buffer::allocate(Use use) {
    VkMemoryRequirements needs = {};
    api().vkGetBufferMemoryRequirements(device_.handle(), *buffer_, &needs);
    const VkMemoryAllocateFlagsInfo addressed = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                                 .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
    for (const VkMemoryPropertyFlags wish : wishes_for(use)) {
        const std::optional<uint32_t> type = find_type(device_.card, needs, wish);
        if (!type) continue;
        const VkMemoryAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                           .pNext = use == Use::arguments ? nullptr : &addressed,
                                           .allocationSize = needs.size,
                                           .memoryTypeIndex = *type};
        result = memory_.create(device_.handle(), api().vkAllocateMemory, info);
        if (result == VK_SUCCESS) break;
    }
    return result;
}

} // namespace llama::vulkan
