// What the recurrent ops ask of one instruction set. Each kernel takes one part of one sequence's state through a run
// of tokens, in place. A step depends on nothing but the state and the token, so a run may be cut anywhere.
#pragma once

#include <cstddef>

#include "graph/state_strip.h"

namespace llama::cpu {

// The same columns of consecutive tokens.
template <class Float>
struct Strided {
    Float* first = nullptr;
    size_t stride = 0;
};

using Reads = Strided<const float>;
using Writes = Strided<float>;

// Some channels of a convolution.
struct ConvolutionRun {
    int n_tokens, n_channels, n_taps, dilation;
    bool silu;
    Reads in;
    Reads taps; // oldest first
    const float* bias;
    Writes history; // the last (n_taps - 1) * dilation inputs, oldest first
    Writes out;
};

// What every scan has: one head's inputs, state and outputs.
struct HeadRun {
    int n_tokens, key_size, value_size;
    Reads queries, keys, values;
    float* state;
    Writes out;
};

// A token's step is softplus(step + bias), and over it the state decays by exp(rate * that).
struct Steps {
    Reads steps;
    const float* bias;
    const float* rates;
};

// The vectors of one head that only RWKV 7 has.
struct Erasure {
    Reads strengths;
    const float* key_scales;
    const float* key_shares;
};

struct RecurrentKernels {
    void (*convolve)(const ConvolutionRun& run);
    void (*delta_rule)(const HeadRun& head, const Steps& steps, Reads strengths);
    // One step, rate and skip for the head.
    void (*scan_head)(const HeadRun& head, const Steps& steps, float skip);
    // One step and skip for each column, and a rate for each element, laid out as the state is.
    void (*scan_channels)(const HeadRun& head, const Steps& steps, const float* skips);
    // `scratch` has room for one key in wkv6, and for four in wkv7.
    void (*wkv6)(const HeadRun& head, Reads decays, const float* bonus, float* scratch);
    void (*wkv7)(const HeadRun& head, Reads decays, const Erasure& erasure, const float* bonus, Writes bonus_out,
                 float* scratch);

    // op::ChooseBlocks' scores, padded to whole strips. The keys lie as a state does, a block to a column.
    void (*score_blocks)(const float* keys, int key_size, int n_blocks, const float* queries, int n_heads,
                         float* scores);
};

#ifdef LLAMA_TIER
namespace LLAMA_TIER {
extern const RecurrentKernels recurrent_kernels;
}
#endif

} // namespace llama::cpu
