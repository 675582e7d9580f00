// Brings hosted matrices to the device, on a queue of its own.
#pragma once

#include <chrono>
#include <optional>

#include "backends/gpu/weights.h"

namespace llama::gpu {

// Matrices as the device wants them, in pinned memory, so that copying them costs the host nothing. That is a second
// copy beside the CPU's, so it is made only if there is memory to spare.
class PackedMatrices {
public:
    PackedMatrices(Heap& heap, const WeightSet& matrices, const LoadOptions& options);

    bool empty() const { return copies_.empty(); }
    const Allocation& at(const Weight* matrix) const { return copies_.at(matrix); }

private:
    std::map<const Weight*, Allocation> copies_;
};

// Neighbouring strips of a matrix.
struct Shipment {
    const Weight* matrix;
    size_t first_strip, n_strips;
    Address to;
};

// One thread uses it at a time.
class Link {
public:
    // Without packed matrices, so many threads pack the file's ahead of the copy.
    Link(Heap& heap, const PackedMatrices& packed, int n_threads);

    // They are on the device when it returns. If it throws, nothing is still on its way.
    void upload(std::span<const Shipment> shipments);

private:
    void upload_from_file(std::span<const Shipment> shipments);
    void add(const Allocation& pinned, size_t offset, Address to, size_t bytes);
    void start();
    void finish();

    Heap& heap_;
    const PackedMatrices& packed_;
    ThreadPool threads_;
    std::array<Allocation, 2> trays_; // one is filled while the other is copied
    const std::unique_ptr<Queue> queue_;
    std::vector<Upload> uploads_;
    std::vector<Launch> launches_; // the same, for a device that copies with kernels
    std::unique_ptr<Recording> recording_;
    size_t n_added_ = 0;
    std::optional<std::chrono::steady_clock::time_point> earliest_end_; // of what has been started
};

} // namespace llama::gpu
