// The sizes that the host and the twins in cuda/kernels/ agree on.
#pragma once

#include "arguments.h"

// The commonest come first.
// clang-format off
#define FOR_EACH_TYPE(X)                                                                                               \
    X(Q4_K) X(Q6_K) X(Q8_0) X(Q4_0) X(Q5_K) X(F16) X(BF16) X(F32) X(MXFP4) X(IQ4_XS) X(IQ4_NL) X(Q3_K) X(Q2_K) X(Q5_0) \
    X(Q5_1) X(Q4_1) X(IQ3_S) X(IQ3_XXS) X(IQ2_S) X(IQ2_XS) X(IQ2_XXS) X(IQ1_S) X(IQ1_M) X(NVFP4) X(TQ1_0) X(TQ2_0) X(Q1_0)
// clang-format on

namespace llama::gpu {

// A warp takes this many columns of a unit at a time: four lanes share a row of each strip, with 64 columns each.
inline constexpr uint chunk_columns = 256;

// stream_vector keeps its input in shared memory, as floats for float weights and otherwise in eight bits.
// Each warp has a ring there too, unless they are floats.
inline constexpr uint vector_warps = 16, most_group_units = 64, ring_bytes = 10240;
inline constexpr uint vector_totals_bytes = 64 * (most_group_units + vector_warps + 1);
inline constexpr uint float_chunk_bytes = 1024, code_chunk_bytes = 384;

inline constexpr uint stage_warps = 16;
inline constexpr uint batch_warps = 8, batch_tokens = 32;

// A tile has a unit for each warp. Its input passes through a ring of stages, each of 64 columns.
inline constexpr uint tile_warps = 12, tile_tokens = 128, tile_stages = 4;
inline constexpr uint stage_bytes = tile_tokens * 128;
// Where there is room, a product without experts has a longer ring, with two barriers for each stage.
inline constexpr uint variant_streamed = 1, streamed_stages = 8, streamed_bytes = streamed_stages * (stage_bytes + 16);

inline constexpr uint step_warps = 16;
inline constexpr uint attention_warps = 8, warp_queries = 16, most_attention_bytes = 64 * 1024;

} // namespace llama::gpu
