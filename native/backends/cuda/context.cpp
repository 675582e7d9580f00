#include "backends/cuda/context.h"

#include "backends/gpu/plugin.h"

namespace llama::cuda {

Context::Context(CUdevice device) : device_(device) {
    gpu::Lifetime::require();
    check(api().cuDevicePrimaryCtxRetain(&handle_, device), "open the device");
}

Context::~Context() {
    if (!gpu::Lifetime::over()) api().cuDevicePrimaryCtxRelease(device_);
}

Context::Scope::Scope(const Context& context) {
    gpu::Lifetime::require();
    check(api().cuCtxPushCurrent(context.handle_), "enter the device's context");
    // Otherwise allocating or waiting would spoil a graph that the host program is capturing on another thread.
    const CUresult result = api().cuThreadExchangeStreamCaptureMode(&mode_);
    if (result == CUDA_SUCCESS) return;
    CUcontext popped;
    api().cuCtxPopCurrent(&popped);
    check(result, "enter the device's context");
}

Context::Scope::~Scope() {
    api().cuThreadExchangeStreamCaptureMode(&mode_);
    CUcontext popped;
    api().cuCtxPopCurrent(&popped);
}

} // namespace llama::cuda
