// The kernels of one device, each variant compiled when it is first launched. Threads may share it.
#pragma once

#include <map>
#include <mutex>

#include "backends/gpu/embedded.h"
#include "backends/metal/api.h"

namespace llama::metal {

class Pipelines {
public:
    explicit Pipelines(id<MTLDevice> device) : device_(device) {}

    id<MTLComputePipelineState> find(std::string_view kernel, uint32_t variant);

private:
    id<MTLLibrary> library_of(const gpu::MetalKernel& kernel);
    id<MTLComputePipelineState> compile(const gpu::MetalKernel& kernel, uint32_t variant);

    id<MTLDevice> device_;
    std::mutex mutex_;
    std::map<const char*, id<MTLLibrary>> libraries_; // by source
    std::map<std::pair<std::string_view, uint32_t>, id<MTLComputePipelineState>> pipelines_;
};

} // namespace llama::metal
