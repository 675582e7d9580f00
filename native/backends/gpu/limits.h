#pragma once

#include "backends/gpu/heap.h"
#include "graph/profile.h"

namespace llama::gpu {

// The bytes that a copy reads and writes, and the multiply-adds of a large product of halves.
Limits measure_limits(Heap& heap, ThreadPool& threads);

// The bytes a second that a Transfer brings to the device, with its launches and waits.
struct UploadRates {
    double pinned;   // from where Transfer::prepare points
    double pageable; // from any other memory, which one thread first copies there
};

// For a tenth of a second or so, it takes `bytes` each of the heap, of pinned memory and of other memory.
UploadRates measure_uploads(Heap& heap, size_t bytes = size_t{64} << 20);

} // namespace llama::gpu
