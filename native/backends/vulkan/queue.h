#pragma once

#include "backends/vulkan/device.h"

namespace llama::vulkan {

std::unique_ptr<gpu::Queue> make_queue(Device& device, Lane& lane);

} // namespace llama::vulkan
