// The sizes that the host and the tensor-core kernels in cuda/kernels/ agree on.
#pragma once

#include "arguments.h"

namespace llama::gpu {

// A warp takes this many columns of a unit at a time: four lanes share a row of each strip, with 64 columns each.
inline constexpr uint chunk_columns = 256;

// stream_vector keeps its input in shared memory, as floats for float weights and otherwise in eight bits.
inline constexpr uint vector_warps = 8;
inline constexpr uint float_chunk_bytes = 1024, code_chunk_bytes = 384, most_input_bytes = 60 * 1024;

inline constexpr uint stage_warps = 16;
inline constexpr uint batch_warps = 8, batch_tokens = 32;

// A tile has a unit for each warp. Its input passes through a ring of stages, each of 64 columns.
inline constexpr uint tile_warps = 12, tile_tokens = 128, tile_stages = 4;
inline constexpr uint tile_shared_bytes = tile_stages * tile_tokens * 128;

inline constexpr uint attention_warps = 8, warp_queries = 16, most_attention_bytes = 64 * 1024;

} // namespace llama::gpu
