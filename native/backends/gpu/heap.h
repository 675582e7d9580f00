#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>
#include <string>

#include "backends/gpu/device.h"

namespace llama::gpu {

inline constexpr size_t alignment = 256;

class Heap;

// Memory that goes back to its heap.
class Allocation {
public:
    Allocation() = default;
    ~Allocation();
    Allocation(Allocation&& other) noexcept { *this = std::move(other); }
    Allocation& operator=(Allocation&& other) noexcept;

    size_t size() const { return size_; }
    Address address() const { return memory_ ? memory_->address : 0; }
    std::byte* host() const;

private:
    friend class Heap;

    std::unique_ptr<Memory> memory_;
    size_t size_ = 0;
    pid_t owner_ = 0;
    std::atomic<size_t>* charged_to_ = nullptr;
};

// What a model and its contexts hold of one device. Threads may share it, and it outlives its allocations.
class Heap {
public:
    // A budget of 0 is no limit.
    Heap(std::shared_ptr<Device> device, std::string name, size_t budget)
        : device_(std::move(device)), traits_(device_->traits()), name_(std::move(name)), budget_(budget) {
        traits_.max_allocation -= traits_.max_allocation % alignment;
    }

    Device& device() const { return *device_; }
    const Traits& traits() const { return traits_; }

    // `purpose` names the memory in the error if there is none to be had.
    Allocation allocate(size_t bytes, Place place, const char* purpose);

private:
    const std::shared_ptr<Device> device_;
    Traits traits_;
    const std::string name_;
    const size_t budget_;
    std::atomic<size_t> used_ = 0;
};

} // namespace llama::gpu
