#include "backends/metal/device.h"

#include "backends/metal/queue.h"

namespace llama::metal {
namespace {

class Buffer final : public gpu::Memory {
public:
    Buffer(Residents& residents, id<MTLBuffer> buffer, Residents::Kind kind)
        : residents_(residents), buffer_(buffer), kind_(kind) {
        residents.add(buffer, kind);
    }

    ~Buffer() override {
        if (!gpu::Lifetime::over()) residents_.remove(buffer_, kind_);
    }

private:
    Residents& residents_;
    id<MTLBuffer> buffer_;
    Residents::Kind kind_;
};

} // namespace

gpu::Traits Device::traits() const {
    // Metal does not count its cores. Apple's chips have from 7 to 80.
    return {.max_allocation = handle.maxBufferLength - gpu::memory_alignment, .n_processors = 16};
}

std::unique_ptr<gpu::Memory> Device::allocate(size_t bytes, gpu::Place place) {
    gpu::Lifetime::require();
    @autoreleasepool {
        const bool on_host = place == gpu::Place::host;
        const MTLResourceOptions options = on_host ? MTLResourceStorageModeShared : MTLResourceStorageModePrivate;
        id<MTLBuffer> buffer = nil;
        if (bytes <= traits().max_allocation)
            buffer = [handle newBufferWithLength:bytes + gpu::memory_alignment options:options];
        if (!buffer)
            fail(Status::device_memory, text_of(handle.name), " is out of memory: ", bytes, " bytes are needed");

        auto memory = std::make_unique<Buffer>(residents, buffer, Residents::Kind::allocated);
        memory->address = round_up<gpu::Address>(buffer.gpuAddress, gpu::memory_alignment);
        if (on_host) memory->host = static_cast<std::byte*>(buffer.contents) + (memory->address - buffer.gpuAddress);
        return memory;
    }
}

std::unique_ptr<gpu::Memory> Device::share(std::span<const std::byte> bytes) {
    gpu::Lifetime::require();
    // Metal takes whole pages, and a mapping is made of them.
    const auto page = static_cast<size_t>(getpagesize());
    const size_t lead = reinterpret_cast<uintptr_t>(bytes.data()) % page;
    const size_t length = round_up(lead + bytes.size(), page);
    if (!handle.hasUnifiedMemory || bytes.empty() || length > handle.maxBufferLength) return nullptr;

    @autoreleasepool {
        id<MTLBuffer> buffer = [handle newBufferWithBytesNoCopy:const_cast<std::byte*>(bytes.data() - lead)
                                                         length:length
                                                        options:MTLResourceStorageModeShared
                                                    deallocator:nil];
        if (!buffer) return nullptr;
        auto memory = std::make_unique<Buffer>(residents, buffer, Residents::Kind::mapped_file);
        memory->address = buffer.gpuAddress + lead;
        return memory;
    }
}

std::unique_ptr<gpu::Queue> Device::make_queue() {
    gpu::Lifetime::require();
    return metal::make_queue(*this);
}

} // namespace llama::metal
