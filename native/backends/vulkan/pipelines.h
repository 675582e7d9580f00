// The kernels of one device, each variant compiled when it is first launched. Threads may share it.
#pragma once

#include <map>
#include <mutex>

#include "backends/vulkan/api.h"

namespace llama::vulkan {

class Pipelines {
public:
    explicit Pipelines(VkDevice device);

    VkPipeline find(std::string_view kernel, uint32_t variant);

    // Every kernel has one descriptor: its arguments, in a uniform buffer with a dynamic offset.
    const VkDescriptorSetLayout& set_layout() const { return *set_layout_; }
    VkPipelineLayout layout() const { return *layout_; }

private:
    struct Entry {
        std::mutex mutex; // so that one thread's compiling holds up no other's kernels
        Owned<VkPipeline, &Api::vkDestroyPipeline> pipeline;
    };

    VkDevice device_;
    Owned<VkDescriptorSetLayout, &Api::vkDestroyDescriptorSetLayout> set_layout_;
    Owned<VkPipelineLayout, &Api::vkDestroyPipelineLayout> layout_;
    std::mutex mutex_;
    std::map<std::pair<std::string_view, uint32_t>, Entry> entries_;
};

} // namespace llama::vulkan
