#pragma once

#include "backends/cuda/api.h"
#include "backends/gpu/device.h"

namespace llama::cuda {

// Takes a share in the device's context, and loads the kernels there.
std::shared_ptr<gpu::Device> open_device(CUdevice device, gpu::Traits traits);

} // namespace llama::cuda
