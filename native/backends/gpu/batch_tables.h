// A micro-batch in the form that kernels read.
#pragma once

#include "backends/gpu/pages.h"
#include "backends/gpu/script.h"

namespace llama::gpu {

// The tokens, then the runs, then the addresses of their pages.
size_t bytes_of_tables(const Shape& shape);
Batch locate_tables(const Shape& shape, Address start);
void write_tables(const MicroBatch& batch, const DevicePages& pages, std::byte* start);

} // namespace llama::gpu
