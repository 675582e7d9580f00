// What each kernel is told. This is Slang, CUDA and C++ alike. An address of 0 stands for something absent.
#pragma once

#ifdef __cplusplus
#include <cstdint>

namespace llama::gpu {
using uint = uint32_t;
#endif

typedef uint64_t Address;

// Floats, with a row for each token. A stride of 0 gives them all the same one.
struct Rows {
    Address data;
    uint stride;
    uint width;
};

// As llama::Activation.
enum class Curve { none, silu, gelu, gelu_tanh, relu, relu_squared, sigmoid, tanh, exp, clamped_swiglu };

// ---- The micro-batch

static const uint slots_in_page = 64;

struct Token {
    Address slots[3]; // its own, in each KV pool
    int indices[3];   // as op::Lookup::By
    int axes[4];
    uint run;
};

// As llama::Run.
struct TokenRun {
    Address state;
    uint pages[3]; // where each KV pool's begin in Batch::pages
    uint first_row, n_rows, first_slot, n_encoded, first_seen;
    uint ahead_in_windows, ahead_in_full;
};

struct Batch {
    Address tokens, runs;
    Address pages; // their addresses
};

// ---- Weights

// The rows of a matrix come in strips, which geometry.h describes. A product works on two strips at a time, a unit:
// neighbours, or with a gate one from each matrix.
static const uint strip_rows = 8;

struct Matrix {
    Address data; // or, if it is in parts, their addresses
    Address codebook;
    uint type;
    uint plain; // it lies as in the file, and a strip is one row
    uint rows;  // of each expert
    uint n_blocks;
    uint strip_bytes;
    uint strips_in_part; // 0: it is in one piece
};

// ---- Rows

// With no source, it writes zeros.
struct CopyArguments {
    Address from, to;
    uint n_cells; // of 16 bytes
    uint n_threads;
};

// Without indices, a token takes the row of its own number. `output` may hold several rows of the table.
struct LookupArguments {
    Matrix table;
    Rows residual, output;
    Address indices;
    uint index_stride;
    uint columns;
    float scale;
};

struct NormArguments {
    Rows input, gain, bias, residual, output;
    uint size, centred;
    float epsilon;
    uint padding;
};

struct ElementwiseArguments {
    Rows input, factor, residual, output;
    Curve activation;
    float scale;
    uint bounded;
    float lowest, highest;
    uint padding;
};

// Each of `n_groups` groups of `output`, `out_step` apart, gets `width` columns, and then zeros up to `padded_width`.
struct ArrangeArguments {
    Rows input, output;
    uint width, padded_width, step, out_step, n_groups;
};

struct KeepArguments {
    Rows rows;
    Address outputs;
    uint n_outputs;
};

// ---- Products

struct Factor {
    Matrix matrix;
    Address bias;
    Rows addend;
};

// A gate may be an addend alone.
struct Product {
    Factor linear, gate;
    Rows output;
    uint first_group; // among those of the launch
    uint n_units;
};

// Which (token, choice) pairs the groups of one `y` multiply, and by which expert. A pair is token * choices + choice.
// One whose expert is negative is skipped, and its output is left as it was.
struct Pairs {
    Rows chosen;   // if `one_each`, absent when choice and expert are the same
    Address lists; // for each expert, a count and then room for n_tokens pairs. Absent likewise
    uint n_tokens, choices;
    uint one_each; // `y` is a pair, and not an expert
    uint shares_input;
};

// An RMS norm that twins apply as they read their input, unless `gain` is absent.
struct InputNorm {
    Address gain;
    float epsilon;
    uint columns;
};

static const uint max_products = 3;

// Rows of the input are aligned to 16 bytes, and padded with zeros to a multiple of 32 columns.
struct ProductArguments {
    Product products[max_products];
    Pairs pairs;
    Rows input, residual;
    InputNorm norm;
    Address input_scales; // of each staged row
    uint columns;         // with the padding
    uint n_groups;        // of all products
    uint n_layers;        // of groups along `z`, which share out the pairs
    Curve activation;
    float scale;
    uint variant;
    uint group_units;
    uint padding;
};

// A shared kernel's variant of a product is its type with these. A twin's is 0 or variant_streamed.
static const uint variant_plain = 256, variant_four_tokens = 512;

struct ListArguments {
    Rows chosen;
    Address lists;
    uint n_tokens;
};

// Turns rows into halves for the tensor cores, each scaled to fit.
struct StageArguments {
    Rows input;
    InputNorm norm;
    Address halves, scales;
    uint columns, per_token;
    uint for_tiles;
};

// ---- Experts

static const uint max_routed_experts = 1024;

struct RouteArguments {
    Rows logits, experts, shares;
    Address bias, expert_scales;
    uint normalize, sigmoid, n_groups, n_open_groups;
    float scale;
};

struct MixArguments {
    Rows results, shares, residual, output;
    float scale;
};

// Copies the results of the choices whose slots are -1.
struct MissArguments {
    Rows slots, input, output;
};

// ---- Attention

static const uint max_key_size = 640, max_value_size = 512;

// A key or a value. F16 is halves. Q8_0 and Q4_0 are each block's codes, and then a word with each block's scale.
struct Stored {
    uint type, size;
    uint offset; // in a head
};

// A page is slot after slot, and a slot holds each head of each cache of its pool.
struct Cache {
    Stored keys, values;
    uint pool, slot_bytes;
    uint offset, head_bytes, n_heads;
    uint window, encoded;
    uint padding;
};

struct AngleArguments {
    Batch batch;
    Rows output;
    Address frequencies, axes;
    float magnitude;
};

struct StoreArguments {
    Batch batch;
    Rows queries, keys, values, angles, output;
    Cache cache;
    uint adjacent;
    uint key_jobs, value_jobs; // for each head
    uint sharpening_period;
    float sharpening_rate;
};

// The queries of a run that share a key head are numbered token by token. A group takes some of them, and one of
// `n_parts` parts of their slots. With several parts, each query and part leaves a blend, its top score and its sum.
struct AttentionArguments {
    Batch batch;
    Rows queries, chosen, output;
    Address sinks, bias, buckets, parts;
    Cache cache;
    uint sharers; // query heads for each key head
    uint n_parts;
    uint reach, block_size;
    float scale, cap;
    uint splits_slots; // a twin's warps share out the slots, and not the queries
    uint variant;      // the keys' type, and the values' times 256
};

static const uint group_queries = 8;

// A twin that norms, turns, stores and attends, for one token of each sequence.
struct StepArguments {
    StoreArguments store;
    AttentionArguments attention;
    InputNorm query_norm, key_norm;
};

// ---- States

struct ConvolveArguments {
    Batch batch;
    Rows input, taps, output; // a row of taps for each column
    Address bias;
    uint state, dilation, silu;
};

enum class Scan { delta_rule, selective, selective_by_column, wkv6, wkv7 };

static const uint max_scan_rows = 256, scan_columns = 32;

struct ScanArguments {
    Batch batch;
    Rows queries, keys, values, decays, strengths, bonus_output, output; // steps count as decays
    Address bias, rates, skips, bonus, key_scales, key_shares;
    uint state;
    uint n_heads, n_keys, tiled, key_size, value_size;
    uint first, count; // the tokens of each run that this launch takes
    uint variant;      // a Scan, and the rows for each thread times 256
};

struct NgramHead {
    uint n_tokens, first_row, n_rows;
};

struct NgramArguments {
    Batch batch;
    Address multipliers, heads, indices;
    uint n_multipliers, n_heads, state;
    int boundary;
    int placeholder; // negative if the batch has tokens
};

struct AffinityArguments {
    Rows queries, keys, output;
};

struct BlockArguments {
    Batch batch;
    Rows queries, scores, output;
    Cache cache;
    uint size;
};

#ifdef __cplusplus
} // namespace llama::gpu
#endif
