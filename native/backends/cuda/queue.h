#pragma once

#include "backends/cuda/modules.h"

namespace llama::cuda {

// A stream of its own. A recording's first submit launches its kernels, since many are used only once. Its second
// makes a CUDA graph of them, which later ones replay.
std::unique_ptr<gpu::Queue> make_stream_queue(const Context& context, Modules& modules);

} // namespace llama::cuda
