// A plain constant of the graph, which kernels may include.
#pragma once

namespace llama {

// A scan's state is cut into strips of this many columns, so that one strip stays in the nearest cache.
inline constexpr int state_strip = 32;

} // namespace llama
