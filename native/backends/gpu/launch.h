#pragma once

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "backends/gpu/device.h"
#include "backends/gpu/kernels/arguments.h"
#include "base/arithmetic.h"

namespace llama::gpu {

using Groups = std::array<uint, 3>;

// For a thread each.
inline uint groups_for(size_t count) { return static_cast<uint>(divide_up<size_t>(count, group_threads)); }

// Of a kernel that reads the matrix.
inline uint variant_of(const Matrix& matrix) { return matrix.type + matrix.plain * variant_plain; }

template <class Arguments>
Launch make_launch(std::string_view kernel, Groups groups, Arguments arguments, uint variant = 0) {
    static_assert(std::is_trivially_copyable_v<Arguments> && sizeof arguments <= max_argument_bytes);
#if __has_builtin(__builtin_clear_padding)
    // What is left there from the stack may look like an address to a driver's checks.
    __builtin_clear_padding(&arguments);
#endif
    const auto bytes = std::as_bytes(std::span(&arguments, 1));
    return {kernel, variant, groups, {bytes.begin(), bytes.end()}};
}

// Both places are aligned to 16 bytes, and have room up to a multiple of that. From 0 come zeros.
inline Launch make_copy(Address from, Address to, size_t bytes, uint most_groups = 2048) {
    const auto n_cells = static_cast<uint>(divide_up<size_t>(bytes, 16));
    // Software Vulkan ends a thread's loops after 65,535 turns.
    const uint n_groups = std::max(std::min(groups_for(n_cells), most_groups), groups_for(n_cells / 4096));
    return make_launch("copy_cells", {n_groups, 1, 1}, CopyArguments{from, to, n_cells, n_groups * group_threads});
}

} // namespace llama::gpu
