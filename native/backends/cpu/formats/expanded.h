#pragma once

#include "backends/cpu/formats/format.h"

namespace llama::cpu {
namespace {

// A quantized format with all that it yields written out as words: the quads, the two scales, and then each group's
// scale and the pairs of minimums.
template <class Arithmetic>
struct Expanded : Fields, Arithmetic {
    static_assert(Arithmetic::size == 256 || Arithmetic::size == Arithmetic::group_size);
    static constexpr bool is_expanded = true;
    static constexpr size_t scales_at = Arithmetic::size, groups_at = scales_at + 8;
    static constexpr size_t pairs_at = groups_at + 4 * Arithmetic::n_groups;
    static constexpr size_t bytes = pairs_at + 2 * Arithmetic::n_groups;

    Ints quad(Quad q) const { return word(q.in_block()); }
    Floats scale(int = 0) const { return as_floats(word(scales_at)); }
    Floats minimum() const { return as_floats(word(scales_at + 4)); }
    Floats minimum_scale() const { return minimum(); }
    Ints group_scale(int g) const { return word(groups_at + 4 * g); }
    Ints minimum_pair(int p) const { return word(pairs_at + 4 * p); }
};

template <class Format>
[[gnu::flatten]] void expand(const std::byte* strip, int columns, std::byte* expanded) {
    using Target = Expanded<typename Format::Arithmetic>;
    for (int b = 0; b < columns / Format::size; ++b, expanded += Target::bytes * strip_rows) {
        LLAMA_NO_UNROLL for (int v = 0; v < strip_vectors; ++v) {
            const auto block = block_at<Format>(strip, b, v);
            const auto put = [&](size_t offset, auto value) {
                store(expanded + offset * strip_rows + v * lanes * 4, value);
            };
            if constexpr (Format::size == 256) {
                put(Target::scales_at, block.scale());
                put(Target::scales_at + 4, block.minimum_scale());
                LLAMA_UNROLL for (int g = 0; g < Format::n_groups; ++g)
                    put(Target::groups_at + 4 * g, block.group_scale(g));
                LLAMA_UNROLL for (int p = 0; p < Format::n_groups / 2; ++p)
                    put(Target::pairs_at + 4 * p, block.minimum_pair(p));
            } else {
                put(Target::scales_at, block.scale(0));
                if constexpr (Format::offset == no_offset) put(Target::scales_at + 4, block.minimum());
            }
            LLAMA_NO_UNROLL for (size_t run = 0; run < Format::size / 32; ++run) {
                // All are read before any is stored, so that those with a common source read it once.
                Ints quads[8];
                LLAMA_UNROLL for (unsigned i = 0; i < 8; ++i) quads[i] =
                    block.quad({run, i / 4, static_cast<int>(i % 4)});
#ifdef LLAMA_MULTIPLIES_PAIRS
                LLAMA_UNROLL for (int i = 0; i < 8; i += 2) pair_rows(quads[i], quads[i + 1]);
#endif
                LLAMA_UNROLL for (int i = 0; i < 8; ++i) put(32 * run + 4 * i, quads[i]);
            }
        }
    }
}

} // namespace
} // namespace llama::cpu
