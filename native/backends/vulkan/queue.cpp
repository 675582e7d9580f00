#include "backends/vulkan/queue.h"

#include <utility>

#include "backends/vulkan/buffer.h"

namespace llama::vulkan {
namespace {

// A command buffer, with its arguments. It has pools of its own, so that any thread may destroy it.
class Recording final : public gpu::Recording {
public:
    Recording(Device& device, std::span<const gpu::Launch> launches, const gpu::PackedArguments& packed)
        : device_(device), arguments_(device, packed.bytes.size(), Use::arguments) {
        std::ranges::copy(packed.bytes, arguments_.host);
        const VkDescriptorSet set = describe_arguments();
        Pipelines& pipelines = device.pipelines();

        begin();
        for (size_t i = 0; i < launches.size(); ++i) {
            const gpu::Launch& launch = launches[i];
            constexpr VkPipelineBindPoint compute = VK_PIPELINE_BIND_POINT_COMPUTE;
            barrier(VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
            api().vkCmdBindPipeline(commands, compute, pipelines.find(launch.kernel, launch.variant));
            api().vkCmdBindDescriptorSets(commands, compute, pipelines.layout(), 0, 1, &set, 1, &packed.offsets[i]);
            api().vkCmdDispatch(commands, launch.groups[0], launch.groups[1], launch.groups[2]);
        }
        barrier(VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT);
        require(api().vkEndCommandBuffer(commands));
    }

    VkCommandBuffer commands = VK_NULL_HANDLE;

private:
    static void require(VkResult result) { check(result, "record the kernels"); }

    VkDescriptorSet describe_arguments() {
        const VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1};
        const VkDescriptorPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                                 .maxSets = 1,
                                                 .poolSizeCount = 1,
                                                 .pPoolSizes = &size};
        require(descriptor_pool_.create(device_.handle(), api().vkCreateDescriptorPool, pool));

        const VkDescriptorSetAllocateInfo wanted = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                                    .descriptorPool = *descriptor_pool_,
                                                    .descriptorSetCount = 1,
                                                    .pSetLayouts = &device_.pipelines().set_layout()};
        VkDescriptorSet set = VK_NULL_HANDLE;
        require(api().vkAllocateDescriptorSets(device_.handle(), &wanted, &set));

        const VkDescriptorBufferInfo window = {arguments_.handle(), 0, gpu::max_argument_bytes};
        const VkWriteDescriptorSet write = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                            .dstSet = set,
                                            .descriptorCount = 1,
                                            .descriptorType = size.type,
                                            .pBufferInfo = &window};
        api().vkUpdateDescriptorSets(device_.handle(), 1, &write, 0, nullptr);
        return set;
    }

    void begin() {
        const VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                              .queueFamilyIndex = device_.card.family};
        require(command_pool_.create(device_.handle(), api().vkCreateCommandPool, pool));
        const VkCommandBufferAllocateInfo wanted = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                                    .commandPool = *command_pool_,
                                                    .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                                    .commandBufferCount = 1};
        require(api().vkAllocateCommandBuffers(device_.handle(), &wanted, &commands));
        const VkCommandBufferBeginInfo reusable = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
        require(api().vkBeginCommandBuffer(commands, &reusable));
    }

    // A later stage waits for all kernels so far, and sees what they wrote.
    void barrier(VkPipelineStageFlags stage, VkAccessFlags access) {
        const VkMemoryBarrier all = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                     .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                                     .dstAccessMask = access};
        api().vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, stage, 0, 1, &all, 0, nullptr, 0,
                                   nullptr);
    }

    Device& device_;
    Buffer arguments_;
    Owned<VkDescriptorPool, &Api::vkDestroyDescriptorPool> descriptor_pool_;
    Owned<VkCommandPool, &Api::vkDestroyCommandPool> command_pool_;
};

class Queue final : public gpu::Queue {
public:
    Queue(Device& device, Lane& lane) : device_(device), lane_(lane) {
        const VkFenceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
        check(done_.create(device.handle(), api().vkCreateFence, info), "make a queue");
    }

    std::unique_ptr<gpu::Recording> record(std::span<const gpu::Launch> launches) override {
        gpu::Lifetime::require();
        std::ranges::for_each(launches, gpu::check_launch);
        return std::make_unique<Recording>(device_, launches, gpu::PackedArguments(launches));
    }

    void submit(gpu::Recording& recording) override {
        gpu::Lifetime::require();
        const VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                                   .commandBufferCount = 1,
                                   .pCommandBuffers = &static_cast<Recording&>(recording).commands};
        require(api().vkResetFences(device_.handle(), 1, &*done_));
        const std::lock_guard lock(lane_.mutex);
        require(api().vkQueueSubmit(lane_.queue, 1, &info, *done_));
        running_ = true;
    }

    void wait() override {
        if (!std::exchange(running_, false)) return;
        gpu::Lifetime::require();
        const VkResult result = api().vkWaitForFences(device_.handle(), 1, &*done_, VK_TRUE, UINT64_MAX);
        if (result != VK_SUCCESS) {
            // The caller may free what the kernels touch.
            const std::lock_guard lock(lane_.mutex);
            api().vkQueueWaitIdle(lane_.queue);
        }
        require(result);
    }

private:
    void require(VkResult result) const { check(result, "run the kernels on ", device_.card.info.description); }

    Device& device_;
    Lane& lane_;
    Owned<VkFence, &Api::vkDestroyFence> done_;
    bool running_ = false;
};

} // namespace

std::unique_ptr<gpu::Queue> make_queue(Device& device, Lane& lane) { return std::make_unique<Queue>(device, lane); }

} // namespace llama::vulkan
