#include "backends/gpu/hosted/stream.h"

#include <tuple>

#include "backends/gpu/packing.h"
#include "base/arithmetic.h"
#include "base/machine.h"

namespace llama::gpu {

WeightStream::WeightStream(Heap& heap, const PackedMatrices& packed, std::span<const HostedBlock> blocks,
                           int longest_segment)
    : carried_(heap.allocate(carried_bytes(blocks) * longest_segment, Place::device, "a long prompt's activations")),
      link_(heap, packed, copying_threads()) {
    for (Allocation& slot : slots_) slot = heap.allocate(largest_block(blocks), Place::device, "streamed weights");
}

size_t WeightStream::measure(std::span<const HostedBlock> blocks, int longest_segment) {
    return 2 * largest_block(blocks) + carried_bytes(blocks) * longest_segment;
}

std::vector<Shipment> WeightStream::shipments_of(const HostedBlock& block, size_t index) const {
    std::vector<Shipment> shipments;
    Address next = slots_[index % slots_.size()].address();
    for (const Linear& linear : block.linears) {
        shipments.push_back({linear.weight, 0, count_strips(*linear.weight), next});
        next += round_up(packed_bytes(*linear.weight), alignment);
    }
    return shipments;
}

void WeightStream::lend(const HostedBlock& block, size_t index, Weights& borrower) const {
    for (const Shipment& shipment : shipments_of(block, index)) borrower.lend_matrix(shipment.matrix, shipment.to);
}

std::unique_lock<std::mutex> WeightStream::take_turn() {
    // This throws in a forked child, where neither a turn of its parent's nor an upload would ever end.
    std::ignore = slots_.front().host();
    return std::unique_lock(turn_);
}

std::future<void> WeightStream::upload(const HostedBlock& block, size_t index) {
    return courier_.post([this, shipments = shipments_of(block, index)] { link_.upload(shipments); });
}

} // namespace llama::gpu
