// The formats with blocks of 256 whose weights are stored one by one.
#pragma once

#include "backends/cpu/formats/small_blocks.h"

namespace llama::cpu {
namespace {

// A block that ends with its scales, which move to the front. The last `n_halves` of its fields are two bytes wide.
template <class Block, size_t scales_begin, size_t n_halves>
struct ScalesLast : Stored<sizeof(Block), sizeof(Block) - 2 * n_halves, n_halves> {
    static constexpr size_t place(size_t offset) {
        return offset < scales_begin ? offset + sizeof(Block) - scales_begin : offset - scales_begin;
    }

    Floats scale() const { return this->half(place(offsetof(Block, scale))); }
    // Two bits a weight, four runs to each 32 bytes.
    Ints pairs(Quad q) const {
        return bit_field(this->word(place(offsetof(Block, pairs)) + q.run / 4 * 32 + q.in_run()), q.run % 4 * 2, 2);
    }
};

struct Q2_K : ScalesLast<blocks::Q2_K, offsetof(blocks::Q2_K, scale), 2>, LargeBlocks<15, 16> {
    static constexpr int sharing_runs = 4;

    Floats minimum_scale() const { return half(place(offsetof(blocks::Q2_K, minimum_scale))); }
    Ints group_scale(unsigned g) const { return as_multiplier(field(place(0), 4, 2 * g)); }
    Ints minimum_pair(int p) const { return bytes_apart(bit_field(word(place(0) + p / 2 * 4), 4, 4), p % 2); }
    Ints quad(Quad q) const { return pairs(q); }
};

struct Q3_K : ScalesLast<blocks::Q3_K, offsetof(blocks::Q3_K, groups), 1>, LargeBlocks<15, 16> {
    static constexpr int sharing_runs = 4;

    Ints factor(unsigned g) const {
        return (field(0, 4, g % 8 * 2 + g / 8) | field(8, 2, g % 4 * 4 + g / 4) << 4) - 32;
    }
    Ints quad(Quad q) const { return pairs(q) | bit_field(word(place(0) + q.in_run()), q.run, 1, 2); }
};

// Q4_K and Q5_K.
template <class Block, int bits>
struct GroupedNibbles : Stored<sizeof(Block), 0, 2>, LargeBlocks<(1 << bits) - 1, 32> {
    static constexpr int sharing_runs = 2;

    Floats scale() const { return this->half(offsetof(Block, scale)); }
    Floats minimum_scale() const { return this->half(offsetof(Block, minimum_scale)); }

    Ints group_scale(unsigned g) const { return as_multiplier(six_bit_values(0, g / 4) >> g % 4 * 8 & 63); }
    Ints minimum_pair(int p) const { return bytes_apart(six_bit_values(1, p / 2), p % 2); }

    Ints quad(Quad q) const {
        Ints weights = bit_field(this->word(offsetof(Block, nibbles) + q.run / 2 * 32 + q.in_run()), q.run % 2 * 4, 4);
        if constexpr (bits == 5)
            weights |= bit_field(this->word(offsetof(Block, fifth_bits) + q.in_run()), q.run, 1, 4);
        return weights;
    }

private:
    // The scales (kind 0) or the minimums (kind 1) of the first or the second four groups.
    Ints six_bit_values(int kind, int four) const {
        const Ints own = this->word(offsetof(Block, groups) + 4 * kind);
        if (four == 0) return bit_field(own, 0, 6);
        return bit_field(this->word(offsetof(Block, groups) + 8), 4 * kind, 4) | bit_field(own, 6, 2, 4);
    }
};

using Q4_K = GroupedNibbles<blocks::Q4_K, 4>;
using Q5_K = GroupedNibbles<blocks::Q5_K, 5>;

// Its offset of 32 acts as a minimum of 32 times each group's scale.
struct Q6_K : Stored<sizeof(blocks::Q6_K), offsetof(blocks::Q6_K, scale), 1>, LargeBlocks<63, 16> {
    using Block = blocks::Q6_K;
    static constexpr int sharing_runs = 4;

    // The scales move to the front, and the three words behind each quad side by side, in the order of reading.
    static constexpr size_t place(size_t offset) {
        if (offset >= offsetof(Block, group_scales)) return offset - offsetof(Block, group_scales);
        if (offset >= offsetof(Block, top_bits)) return trio(offset / 32 % 2, offset % 32);
        return trio(offset / 64, offset % 32) + 4 + offset / 32 % 2 * 4;
    }

    Floats scale() const { return half(place(offsetof(Block, scale))); }
    Floats minimum_scale() const { return scale() * 32.0f; }

    Ints group_scale(unsigned g) const { return as_multiplier(word(g / 4 * 4) << (24 - g % 4 * 8) >> 24); }
    Ints minimum_pair(int p) const { return signed_bytes_apart(word(p / 2 * 4), p % 2); }

    Ints quad(Quad q) const {
        const size_t words = trio(q.run / 4, q.in_run());
        const Ints top = bit_field(word(words), q.run % 4 * 2, 2, 4);
        return top | bit_field(word(words + 4 + q.run % 2 * 4), q.run % 4 / 2 * 4, 4);
    }

private:
    static constexpr size_t trio(size_t half_block, size_t in_run) { return 18 + 96 * half_block + 3 * in_run; }
};

struct IQ4_XS : Stored<sizeof(blocks::IQ4_XS), 0, 2>, LargeBlocks<255, 32> {
    using Block = blocks::IQ4_XS;

    Floats scale() const { return half(offsetof(Block, scale)); }

    Ints factor(unsigned g) const {
        const Ints top = load_shorts(half_word(offsetof(Block, group_top_bits))) >> 2 * g & 3;
        return (field(offsetof(Block, group_nibbles), 4, g) | top << 4) - 32;
    }

    Ints quad(Quad q) const {
        return look_up(iq4_levels.bytes, nibbles_at(*this, offsetof(Block, nibbles) + 16 * q.run, q));
    }
};

struct TQ2_0 : ScalesLast<blocks::TQ2_0, offsetof(blocks::TQ2_0, scale), 1>, LargeBlocks<15, 32> {
    static constexpr int sharing_runs = 4;

    Ints factor(unsigned) const { return splat(1); }
    Ints quad(Quad q) const { return pairs(q); }
};

struct TQ1_0 : ScalesLast<blocks::TQ1_0, offsetof(blocks::TQ1_0, scale), 1>, LargeBlocks<15, 32> {
    Ints factor(unsigned) const { return splat(1); }

    Ints quad(Quad q) const {
        static constexpr int16_t powers[] = {1, 3, 9, 27, 81};
        const size_t i = q.in_block();
        const size_t first = i < 160 ? i % 32 : i < 240 ? 32 + i % 16 : 48;
        const int16_t power = powers[i < 160 ? i / 32 : i < 240 ? i / 16 - 10 : i / 4 - 60];
        // Each digit lands in the high byte of a 16-bit product.
        const auto digits = [&](int odd) {
            return reinterpret_cast<Ints>(
                (reinterpret_cast<Shorts>(bytes_apart(word(place(0) + first), odd)) * power & 255) * 3);
        };
        return bytes_apart(digits(0), 1) | (digits(1) & 0x03000300);
    }
};

} // namespace
} // namespace llama::cpu
