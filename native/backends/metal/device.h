#pragma once

#include "backends/metal/pipelines.h"
#include "backends/metal/residents.h"

namespace llama::metal {

class Device final : public gpu::Device {
public:
    explicit Device(id<MTLDevice> device) : handle(device), pipelines(device) {}

    gpu::Traits traits() const override;
    std::unique_ptr<gpu::Memory> allocate(size_t bytes, gpu::Place place) override;
    std::unique_ptr<gpu::Memory> share(std::span<const std::byte> bytes) override;
    std::unique_ptr<gpu::Queue> make_queue() override;

    const id<MTLDevice> handle;
    Pipelines pipelines;
    Residents residents;
};

} // namespace llama::metal
