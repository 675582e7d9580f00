#pragma once

#include "backends/metal/device.h"

namespace llama::metal {

std::unique_ptr<gpu::Queue> make_queue(Device& device);

} // namespace llama::metal
