#include "backends/vulkan/pipelines.h"

#include "backends/gpu/embedded.h"

namespace llama::vulkan {
namespace {

// In the shape of the other calls that create.
VkResult create_pipeline(VkDevice device, const VkComputePipelineCreateInfo* info,
                         const VkAllocationCallbacks* allocator, VkPipeline* pipeline) {
    return api().vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, info, allocator, pipeline);
}

} // namespace

Pipelines::Pipelines(VkDevice device) : device_(device) {
    const VkDescriptorSetLayoutBinding arguments = {.descriptorType = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC,
                                                    .descriptorCount = 1,
                                                    .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};
    const VkDescriptorSetLayoutCreateInfo set = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = 1, .pBindings = &arguments};
    check(set_layout_.create(device, api().vkCreateDescriptorSetLayout, set), "open the device");

    const VkPipelineLayoutCreateInfo layout = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = 1, .pSetLayouts = &*set_layout_};
    check(layout_.create(device, api().vkCreatePipelineLayout, layout), "open the device");
}

VkPipeline Pipelines::find(std::string_view name, uint32_t variant) {
    const gpu::SpirvKernel& kernel = gpu::kernel_named(name, gpu::spirv_kernels());
    std::unique_lock lock(mutex_);
    Entry& entry = entries_[{kernel.name, variant}];
    lock.unlock();

    const std::lock_guard compiling(entry.mutex);
    if (*entry.pipeline) return *entry.pipeline;

    const VkShaderModuleCreateInfo code = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                           .codeSize = kernel.words.size_bytes(),
                                           .pCode = kernel.words.data()};
    Owned<VkShaderModule, &Api::vkDestroyShaderModule> shader;
    check(shader.create(device_, api().vkCreateShaderModule, code), "load the kernel ", name);

    const VkSpecializationMapEntry constant = {.constantID = 0, .size = sizeof variant};
    const VkSpecializationInfo constants = {1, &constant, sizeof variant, &variant};
    const VkComputePipelineCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                              .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                        .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                                        .module = *shader,
                                                        .pName = "main",
                                                        .pSpecializationInfo = &constants},
                                              .layout = *layout_};
    check(entry.pipeline.create(device_, create_pipeline, info), "compile the kernel ", name);
    return *entry.pipeline;
}

} // namespace llama::vulkan
