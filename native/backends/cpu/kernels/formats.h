// One lossless unpacker for each weight format. It reads a block as quant/blocks.h describes it, for a vector of rows
// at once, and hands the tiles small unsigned integers and their scales.
//
// quad(run, i) gives weights 4 i to 4 i + 3 of the block's run-th 32, as the four bytes of each lane.
#pragma once

#include "backends/cpu/kernels/strip.h"
#include "quant/blocks.h"

namespace llama::cpu {
namespace {

// The arithmetic of a format. Formats that agree in it share their tiles for many tokens.

struct Unquantized {
    static constexpr int size = 1;
};

// Blocks of 32: weight = scale() * (quad - offset), or with no_offset, scale() * quad + minimum().
constexpr int no_offset = -1;
template <int largest_, int offset_>
struct SmallBlocks {
    using Arithmetic = SmallBlocks;
    static constexpr int size = 32, largest = largest_, offset = offset_, group_size = size, n_groups = 0;
};

// Blocks of 256: weight = scale() * group_scale(g) * quad - minimum_scale() * the group's minimum. The minimums come
// in pairs, in the order of Input256's sums. A format's `sharing_runs` says how many runs lie in the same bytes.
template <int largest_, int group_size_>
struct LargeBlocks {
    using Arithmetic = LargeBlocks;
    static constexpr int size = 256, largest = largest_, group_size = group_size_, n_groups = size / group_size;
};

constexpr int32_t each_byte(int value) { return static_cast<int32_t>(value * 0x01010101u); }
inline Ints bit_field(Ints words, int shift, int bits) { return words >> shift & each_byte((1 << bits) - 1); }

// The same bits, moved to just above a nibble.
inline Ints top_field(Ints words, int shift, int bits) {
    if (!__builtin_constant_p(shift)) return bit_field(words, shift, bits) << 4;
    return (shift < 4 ? words << (4 - shift) : words >> (shift - 4)) & each_byte(((1 << bits) - 1) << 4);
}

struct F32 : Stored<4, 0, 0>, Unquantized {
    Floats weight() const { return as_floats(word(0)); }
};

struct F16 : Stored<2, 0, 1>, Unquantized {
    Floats weight() const { return half(0); }
};

struct BF16 : Stored<2, 0, 1>, Unquantized {
    Floats weight() const { return as_floats(load_shorts(half_word(0)) << 16); }
};

// Q4_0, Q4_1, Q5_0 and Q5_1.
template <class Block, int bits, bool with_minimum>
struct Nibbles : Stored<sizeof(Block), 0, with_minimum ? 2 : 1>,
                 SmallBlocks<(1 << bits) - 1, with_minimum ? no_offset : 1 << (bits - 1)> {
    Floats scale() const { return this->half(offsetof(Block, scale)); }
    Floats minimum() const { return this->half(offsetof(Block, minimum)); }

    Ints quad(int, int i) const {
        const Ints low = bit_field(this->word(offsetof(Block, nibbles) + i % 4 * 4), i / 4 * 4, 4);
        if constexpr (bits == 4) {
            return low;
        } else {
            // The multiplication sends bit b of a nibble to bit 4 of byte b.
            return low | ((this->word(offsetof(Block, fifth_bits)) >> 4 * i & 15) * 0x02040810 & each_byte(16));
        }
    }
};

using Q4_0 = Nibbles<blocks::Q4_0, 4, false>;
using Q4_1 = Nibbles<blocks::Q4_1, 4, true>;
using Q5_0 = Nibbles<blocks::Q5_0, 5, false>;
using Q5_1 = Nibbles<blocks::Q5_1, 5, true>;

struct Q8_0 : Stored<sizeof(blocks::Q8_0), 0, 1>, SmallBlocks<255, signed_weight_bias> {
    using Block = blocks::Q8_0;

    Floats scale() const { return half(offsetof(Block, scale)); }
    Ints quad(int, int i) const { return word(offsetof(Block, values) + 4 * i) ^ each_byte(signed_weight_bias); }
};

// Q4_K and Q5_K.
template <class Block, int bits>
struct GroupedNibbles : Stored<sizeof(Block), 0, 2>, LargeBlocks<(1 << bits) - 1, 32> {
    static constexpr int sharing_runs = 2;

    Floats scale() const { return this->half(offsetof(Block, scale)); }
    Floats minimum_scale() const { return this->half(offsetof(Block, minimum_scale)); }

    Ints group_scale(unsigned g) const { return as_multiplier(six_bit_values(0, g / 4) >> g % 4 * 8 & 63); }
    Ints minimum_pair(int p) const { return bytes_apart(six_bit_values(1, p / 2), p % 2); }

    Ints quad(size_t run, size_t i) const {
        const Ints low = bit_field(this->word(offsetof(Block, nibbles) + run / 2 * 32 + 4 * i), run % 2 * 4, 4);
        if constexpr (bits == 4) {
            return low;
        } else {
            return low | top_field(this->word(offsetof(Block, fifth_bits) + 4 * i), run, 1);
        }
    }

private:
    // The scales (kind 0) or the minimums (kind 1) of the first or the second four groups.
    Ints six_bit_values(int kind, int four) const {
        const Ints own = this->word(offsetof(Block, groups) + 4 * kind);
        if (four == 0) return bit_field(own, 0, 6);
        return bit_field(this->word(offsetof(Block, groups) + 8), 4 * kind, 4) | (own >> 2 & each_byte(0x30));
    }
};

using Q4_K = GroupedNibbles<blocks::Q4_K, 4>;
using Q5_K = GroupedNibbles<blocks::Q5_K, 5>;

// Its offset of 32 acts as a minimum of 32 times each group's scale.
struct Q6_K : Stored<sizeof(blocks::Q6_K), offsetof(blocks::Q6_K, scale), 1>, LargeBlocks<63, 16> {
    using Block = blocks::Q6_K;
    static constexpr int sharing_runs = 4;

    // The scales move to the front, and the three words behind each quad side by side.
    static constexpr size_t place(size_t offset) {
        if (offset >= offsetof(Block, group_scales)) return offset - offsetof(Block, group_scales);
        const size_t i = offset % 32 / 4;
        return offset < offsetof(Block, top_bits) ? trio(offset / 64, i) + offset / 32 % 2 * 4
                                                  : trio(offset / 32 % 2, i) + 8;
    }

    Floats scale() const { return half(place(offsetof(Block, scale))); }
    Floats minimum_scale() const { return scale() * 32.0f; }

    Ints group_scale(unsigned g) const { return as_multiplier(word(g / 4 * 4) << (24 - g % 4 * 8) >> 24); }
    Ints minimum_pair(int p) const { return signed_bytes_apart(word(p / 2 * 4), p % 2); }

    Ints quad(size_t run, size_t i) const {
        const Ints low = word(trio(run / 4, i) + run % 2 * 4), top = word(trio(run / 4, i) + 8);
        return bit_field(low, run % 4 / 2 * 4, 4) | top_field(top, run % 4 * 2, 2);
    }

private:
    static constexpr size_t trio(size_t half, size_t i) { return 18 + 96 * half + 12 * i; }
};

// Any quantized format with all that it yields written out as words: the quads, the two scales, and then each group's
// scale and the pairs of minimums.
template <class Arithmetic>
struct Expanded : Fields, Arithmetic {
    static constexpr int sharing_runs = 1;
    static constexpr size_t scales_at = Arithmetic::size, groups_at = scales_at + 8;
    static constexpr size_t pairs_at = groups_at + 4 * Arithmetic::n_groups;
    static constexpr size_t bytes = pairs_at + 2 * Arithmetic::n_groups;

    Ints quad(size_t run, size_t i) const { return word(32 * run + 4 * i); }
    Floats scale() const { return as_floats(word(scales_at)); }
    Floats minimum() const { return as_floats(word(scales_at + 4)); }
    Floats minimum_scale() const { return minimum(); }
    Ints group_scale(int g) const { return word(groups_at + 4 * g); }
    Ints minimum_pair(int p) const { return word(pairs_at + 4 * p); }
};

template <class Format>
Format block_at(const std::byte* strip, int block, int vector) {
    Format format;
    static_cast<Fields&>(format) = {strip + block * Format::bytes * strip_rows, vector};
    return format;
}

template <class Format>
[[gnu::flatten]] void expand(const std::byte* strip, int columns, std::byte* expanded) {
    using Target = Expanded<typename Format::Arithmetic>;
    for (int b = 0; b < columns / Format::size; ++b, expanded += Target::bytes * strip_rows) {
        for (int v = 0; v < strip_vectors; ++v) {
            const auto block = block_at<Format>(strip, b, v);
            const auto put = [&](size_t offset, auto value) {
                store(expanded + offset * strip_rows + v * lanes * 4, value);
            };
            LLAMA_UNROLL for (int run = 0; run < Format::size / 32; ++run) {
                LLAMA_UNROLL for (int i = 0; i < 8; ++i) put(32 * run + 4 * i, block.quad(run, i));
            }
            put(Target::scales_at, block.scale());
            if constexpr (Format::size == 256) {
                put(Target::scales_at + 4, block.minimum_scale());
                LLAMA_UNROLL for (int g = 0; g < Format::n_groups; ++g)
                    put(Target::groups_at + 4 * g, block.group_scale(g));
                LLAMA_UNROLL for (int p = 0; p < Format::n_groups / 2; ++p)
                    put(Target::pairs_at + 4 * p, block.minimum_pair(p));
            } else if constexpr (Format::offset == no_offset) {
                put(Target::scales_at + 4, block.minimum());
            }
        }
    }
}

} // namespace
} // namespace llama::cpu
