#include "quant/feedback/strips.h"

#include <algorithm>

namespace llama::feedback {
namespace {

// A tile of the sums stays in registers, and a stretch of the operands in the nearest cache.
template <int lanes, int tile_rows>
[[gnu::always_inline]] inline void add_tiles(const StripRow* a, const StripRow* b, int depth, StripRow* sums) {
    using Vector [[gnu::vector_size(4 * lanes), gnu::may_alias]] = float;
    constexpr int stretch = 64;
    for (int begin = 0; begin < depth; begin += stretch) {
        const int end = std::min(begin + stretch, depth);
        for (int row = 0; row < strip_width; row += tile_rows) {
            for (int column = 0; column < strip_width; column += 2 * lanes) {
                Vector left[tile_rows] = {}, right[tile_rows] = {};
                for (int k = begin; k < end; ++k) {
                    const Vector* const from = reinterpret_cast<const Vector*>(&b[k][column]);
#pragma GCC unroll 8
                    for (int i = 0; i < tile_rows; ++i) {
                        left[i] += a[k][row + i] * from[0];
                        right[i] += a[k][row + i] * from[1];
                    }
                }
#pragma GCC unroll 8
                for (int i = 0; i < tile_rows; ++i) {
                    Vector* const to = reinterpret_cast<Vector*>(&sums[row + i][column]);
                    to[0] += left[i];
                    to[1] += right[i];
                }
            }
        }
    }
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] void add_with_avx512(const StripRow* a, const StripRow* b, int depth, StripRow* sums) {
    add_tiles<16, 8>(a, b, depth, sums);
}

[[gnu::target("avx2")]] void add_with_avx2(const StripRow* a, const StripRow* b, int depth, StripRow* sums) {
    add_tiles<8, 4>(a, b, depth, sums);
}
#endif

} // namespace

void add_products(const StripRow* a, const StripRow* b, int depth, StripRow* sums) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f")) return add_with_avx512(a, b, depth, sums);
    if (__builtin_cpu_supports("avx2")) return add_with_avx2(a, b, depth, sums);
#endif
    add_tiles<4, 4>(a, b, depth, sums);
}

} // namespace llama::feedback
