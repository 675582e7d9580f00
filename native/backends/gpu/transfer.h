#pragma once

#include "backends/gpu/heap.h"

namespace llama::gpu {

// Copies to, from and within a device, through pinned memory. Addresses are aligned to 16 bytes, and what lies at them
// has room up to a multiple of that.
class Transfer {
public:
    Transfer(Heap& heap, size_t capacity);

    size_t capacity() const { return capacity_; }

    // Where to put up to capacity() bytes, which are on the device after the next flush.
    std::byte* prepare(Address to, size_t bytes);
    void write(Address to, std::span<const std::byte> bytes);
    // From 0 come zeros.
    void copy(Address from, Address to, size_t bytes);
    // If it fails, all is still pending.
    void flush();
    void discard();

    // Flushes first.
    void read(Address from, std::span<std::byte> bytes);

private:
    const Allocation& pinned();
    void run(std::span<const Launch> launches);

    Heap& heap_;
    const size_t capacity_;
    Allocation pinned_; // made when it is first needed
    std::unique_ptr<Queue> queue_;
    std::vector<Launch> pending_;
    size_t filled_ = 0;
};

} // namespace llama::gpu
