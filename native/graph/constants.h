// Plain constants of the graph, which kernels may include.
#pragma once

namespace llama {

// A sequence's tokens fill numbered slots, and each page of a KV cache holds this many of them.
inline constexpr int page_slots = 64;

enum class Activation {
    none,
    silu,
    gelu,
    gelu_tanh, // its usual approximation, which models are trained with as often
    relu,
    relu_squared,
    sigmoid,
    tanh,
    exp,
    // Only as a product's gate: with g = min(gate, 7), it gives (clamp(linear, -7, 7) + 1) * g * sigmoid(1.702 g).
    clamped_swiglu,
};

} // namespace llama
