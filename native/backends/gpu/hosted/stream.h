#pragma once

#include <mutex>

#include "backends/gpu/hosted/blocks.h"
#include "backends/gpu/hosted/courier.h"
#include "backends/gpu/hosted/link.h"

namespace llama::gpu {

// Two slots that blocks pass through, so that one arrives while the other is used, and room for what a segment's tokens
// carry from block to block. A model's contexts take turns with it.
class WeightStream {
public:
    WeightStream(Heap& heap, const PackedMatrices& packed, std::span<const HostedBlock> blocks, int longest_segment);

    static size_t measure(std::span<const HostedBlock> blocks, int longest_segment);

    // A graph's blocks go to the slots in turn, by their `index`.
    void lend(const HostedBlock& block, size_t index, Weights& borrower) const;
    std::unique_lock<std::mutex> take_turn();
    // The slot's last block must have no readers left.
    std::future<void> upload(const HostedBlock& block, size_t index);

    const Allocation& carried() const { return carried_; }

private:
    std::vector<Shipment> shipments_of(const HostedBlock& block, size_t index) const;

    std::mutex turn_;
    std::array<Allocation, 2> slots_;
    Allocation carried_;
    Link link_;
    Courier courier_;
};

} // namespace llama::gpu
