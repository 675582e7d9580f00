#include "backends/cuda/device.h"

#include <algorithm>

#include "backends/cuda/queue.h"
#include "backends/gpu/plugin.h"
#include "base/arithmetic.h"

namespace llama::cuda {
namespace {

size_t mebibytes(size_t bytes) { return divide_up(bytes, size_t{1} << 20); }

class DeviceMemory final : public gpu::Memory {
public:
    DeviceMemory(const Context& context, size_t bytes) : block_(context) {
        check(block_.create(api().cuMemAlloc, bytes), "allocate ", mebibytes(bytes), " MiB on the device");
        address = block_.get();
    }

private:
    Owned<CUdeviceptr, &Api::cuMemFree> block_;
};

class PinnedMemory final : public gpu::Memory {
public:
    PinnedMemory(const Context& context, size_t bytes) : block_(context) {
        check(block_.create(api().cuMemHostAlloc, bytes, CU_MEMHOSTALLOC_DEVICEMAP), "pin ", mebibytes(bytes),
              " MiB of the host's memory");
        CUdeviceptr mapped = 0;
        check(api().cuMemHostGetDevicePointer(&mapped, block_.get(), 0), "map the host's memory");
        address = mapped;
        host = static_cast<std::byte*>(block_.get());
    }

private:
    Owned<void*, &Api::cuMemFreeHost> block_;
};

class OpenDevice final : public gpu::Device {
public:
    OpenDevice(CUdevice device, gpu::Traits traits) : traits_(traits), context_(device), modules_(context_) {}

    gpu::Traits traits() const override { return traits_; }

    std::unique_ptr<gpu::Memory> allocate(size_t bytes, gpu::Place place) override {
        const Context::Scope scope(context_);
        bytes = std::max(bytes, gpu::memory_alignment); // the driver refuses 0
        if (place == gpu::Place::host) return std::make_unique<PinnedMemory>(context_, bytes);
        return std::make_unique<DeviceMemory>(context_, bytes);
    }

    std::unique_ptr<gpu::Queue> make_queue() override { return make_stream_queue(context_, modules_); }

private:
    gpu::Traits traits_;
    Context context_;
    Modules modules_;
};

} // namespace

std::shared_ptr<gpu::Device> open_device(CUdevice device, gpu::Traits traits) {
    return std::make_shared<OpenDevice>(device, traits);
}

} // namespace llama::cuda
