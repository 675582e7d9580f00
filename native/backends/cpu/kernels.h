// What the CPU backend asks of one instruction set. cpu/kernels is compiled once for each, and nothing but this plain
// data passes between those copies and the code that runs on every machine.
#pragma once

#include <cstddef>
#include <cstdint>

#include "graph/constants.h"
#include "quant/type.h"

namespace llama::cpu {

// ---- Matrix products ----
//
// A matrix is cut into strips of two vectors' worth of rows. A strip interleaves its rows four bytes at a time, so
// each vector lane works on one row from start to end, and nothing is ever summed across lanes. A tile multiplies
// one strip by a few tokens. A token's sums therefore never depend on the tile or the thread that it falls in.

inline constexpr int max_strip_rows = 32;
inline constexpr int max_tile_tokens = 6;

// A token's activations, quantized in blocks of 256 for weights in such blocks, and else of 32.
struct Input32 {
    int8_t values[32];
    float scale;
    int32_t negated_sum;
    float scaled_sum;
    int16_t sums_of_16[2];
};

// Sums of each 16 and 32 values. In each four, the middle two swap places, to meet the weights' even and odd bytes.
struct Input256 {
    int8_t values[256];
    int16_t sums_of_16[16];
    int16_t sums_of_32[8];
    float scale;
};

enum class InputForm { floats, blocks_32, blocks_256 };

// Writes sums[token][row of the strip].
using Tile = void (*)(const std::byte* strip, const std::byte* const* inputs, int columns, float* sums);

struct Tiles {
    int most_tokens = 0;
    Tile by_tokens[max_tile_tokens + 1] = {};
};

struct FormatKernels {
    InputForm input;
    // A strip from the file's rows, with zeros for those that it lacks; and one of the file's rows from a strip.
    void (*interleave)(const std::byte* rows, size_t row_bytes, int n_rows, std::byte* strip);
    void (*extract)(const std::byte* strip, int row, size_t row_bytes, std::byte* out);
    Tiles packed;

    // For many tokens it pays to unpack a strip once, to a byte for each weight. Null where it does not.
    void (*expand)(const std::byte* strip, int columns, std::byte* expanded) = nullptr;
    int expand_above = 0;            // tokens
    size_t expanded_block_bytes = 0; // for one row
    Tiles expanded = {};
};

// How a tile's sums become results: residual + scale * (sum + bias) * activation(gate + gate_bias). Any pointer but
// those to the sums and the outputs may be null.
struct Finish {
    int n_tokens;
    int n_rows;
    float scale;
    Activation activation;
    const float* sums;
    const float* bias;
    const float* gates;
    const float* gate_bias;
    const float* residuals[max_tile_tokens];
    float* outs[max_tile_tokens];
};

// ---- Attention ----
//
// A sequence is cut into segments at fixed slots. A query's result over one segment is a partial, and partials are
// merged in order, so the result is the same whether one thread makes them all or several share them.

inline constexpr int segment_pages = 4;
inline constexpr int segment_slots = segment_pages * page_slots;
inline constexpr int max_tile_queries = 6;

// One key head's part of a segment. A page's keys lie as [slot / lanes][dimension][slot % lanes], so that a lane is
// a slot, and its values as [slot][dimension], padded to whole vectors, so that a lane is a dimension.
struct Segment {
    int key_size;
    int padded_value_size;
    float scale;
    const uint16_t* keys[segment_pages];
    const uint16_t* values[segment_pages];
};

// A partial is the padded, unnormalized values, followed by this.
struct alignas(64) PartialTail {
    float highest_score;
    float total_weight;
};

// `visible` counts the segment's slots that each query sees: at least one, and never fewer than the query before.
using Attend = void (*)(const Segment& segment, const float* const* queries, const int* visible, float* partials);

struct Kernels {
    const char* name;
    int lanes;

    const FormatKernels* (*format)(Type type);
    void (*quantize_32)(const float* values, int count, Input32* blocks);
    void (*quantize_256)(const float* values, int count, Input256* blocks);
    void (*finish)(const Finish& tile);

    Attend attend[max_tile_queries + 1]; // by the number of queries
    void (*merge_partial)(float* into, const float* partial, int padded_value_size);

    void (*norm)(const float* in, const float* gain, float epsilon, int width, float* out);
    // Turns the first 2 * n_pairs dimensions of a head, and copies the rest.
    void (*rotate)(const float* head, int size, const float* angles, int n_pairs, bool adjacent, float* out);
    void (*to_halves)(const float* values, int count, uint16_t* out); // saturating
    void (*mix)(const float* results, const float* shares, int n_results, float scale, const float* residual, int width,
                float* out);
};

namespace baseline {
const Kernels& kernels();
}
namespace avx2 {
const Kernels& kernels();
}
namespace avx512 {
const Kernels& kernels();
}

} // namespace llama::cpu
