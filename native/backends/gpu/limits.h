#pragma once

#include "backends/gpu/heap.h"
#include "graph/profile.h"

namespace llama::gpu {

// The bytes that a copy reads and writes, and the multiply-adds of a large product of halves.
Limits measure_limits(Heap& heap, ThreadPool& threads);

} // namespace llama::gpu
