#include "backends/metal/queue.h"

namespace llama::metal {
namespace {

struct Dispatch {
    id<MTLComputePipelineState> pipeline;
    MTLSize groups;
    uint32_t offset; // of its arguments
};

// A command buffer runs only once, so this holds all that can be worked out before one is encoded.
struct Recording final : gpu::Recording {
    id<MTLBuffer> arguments;
    std::vector<Dispatch> dispatches;
};

// So many go in a command buffer of their own, which runs while the rest are encoded.
constexpr size_t head_start = 48;

class Queue final : public gpu::Queue {
public:
    explicit Queue(Device& device) : device_(device), queue_([device.handle newCommandQueue]) {
        if (!queue_) refuse(nil, "make a queue");
        running_.reserve(2);
    }

    std::unique_ptr<gpu::Recording> record(std::span<const gpu::Launch> launches) override {
        gpu::Lifetime::require();
        std::ranges::for_each(launches, gpu::check_launch);
        const gpu::PackedArguments packed(launches);
        auto recording = std::make_unique<Recording>();
        @autoreleasepool {
            recording->arguments = [device_.handle newBufferWithBytes:packed.bytes.data()
                                                               length:packed.bytes.size()
                                                              options:MTLResourceStorageModeShared];
            if (!recording->arguments) fail(Status::device_memory, text_of(device_.handle.name), " is out of memory");
            for (size_t i = 0; i < launches.size(); ++i) {
                const auto [x, y, z] = launches[i].groups;
                id<MTLComputePipelineState> pipeline = device_.pipelines.find(launches[i].kernel, launches[i].variant);
                recording->dispatches.push_back({pipeline, MTLSizeMake(x, y, z), packed.offsets[i]});
            }
        }
        return recording;
    }

    void submit(gpu::Recording& any) override {
        gpu::Lifetime::require();
        const auto& recording = static_cast<Recording&>(any);
        const std::span<const Dispatch> all = recording.dispatches;
        const size_t n_first = std::min(all.size(), head_start);
        @autoreleasepool {
            if (commit(recording.arguments, all.first(n_first)) && commit(recording.arguments, all.subspan(n_first)))
                return;
        }
        wait();
        refuse(nil, "encode the kernels");
    }

    void wait() override {
        gpu::Lifetime::require();
        @autoreleasepool {
            id<MTLCommandBuffer> failed = nil;
            for (id<MTLCommandBuffer> commands : running_) {
                [commands waitUntilCompleted];
                if (!failed && commands.status != MTLCommandBufferStatusCompleted) failed = commands;
            }
            running_.clear();
            if (!failed) return;
            const std::string name = text_of(device_.handle.name);
            if (failed.error.code == MTLCommandBufferErrorOutOfMemory)
                fail(Status::device_memory, name, " is out of memory");
            refuse(failed.error, "run the kernels on ", name);
        }
    }

private:
    // A serial pass orders its dispatches. Passes are ordered because each declares that it writes the same buffers.
    bool commit(id<MTLBuffer> arguments, std::span<const Dispatch> dispatches) {
        if (dispatches.empty()) return true;
        id<MTLCommandBuffer> commands = [queue_ commandBuffer];
        id<MTLComputeCommandEncoder> pass = [commands computeCommandEncoderWithDispatchType:MTLDispatchTypeSerial];
        if (!pass) return false;

        device_.residents.declare(commands, pass);
        [pass setBuffer:arguments offset:0 atIndex:0];
        for (const Dispatch& dispatch : dispatches) {
            [pass setComputePipelineState:dispatch.pipeline];
            [pass setBufferOffset:dispatch.offset atIndex:0];
            [pass dispatchThreadgroups:dispatch.groups threadsPerThreadgroup:MTLSizeMake(gpu::group_threads, 1, 1)];
        }
        [pass endEncoding];
        [commands commit];
        running_.push_back(commands);
        return true;
    }

    Device& device_;
    id<MTLCommandQueue> queue_;
    std::vector<id<MTLCommandBuffer>> running_;
};

} // namespace

std::unique_ptr<gpu::Queue> make_queue(Device& device) { return std::make_unique<Queue>(device); }

} // namespace llama::metal
