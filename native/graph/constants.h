// Plain constants of the graph, which kernels may include.
#pragma once

namespace llama {

// A sequence's tokens fill numbered slots, and each page of the KV cache holds this many of them for every layer.
inline constexpr int page_slots = 64;

enum class Activation { silu };

} // namespace llama
