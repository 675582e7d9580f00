// Floats, and the formats whose blocks are shorter than 256.
#pragma once

#include "backends/cpu/formats/format.h"

namespace llama::cpu {
namespace {

struct F32 : Stored<4, 0, 0>, Unquantized {
    Floats weight() const { return as_floats(word(0)); }
};

struct F16 : Stored<2, 0, 1>, Unquantized {
    Floats weight() const { return half(0); }
};

struct BF16 : Stored<2, 0, 1>, Unquantized {
    Floats weight() const { return as_floats(load_shorts(half_word(0)) << 16); }
};

// Sixteen bytes that hold 32 weights, the first sixteen in their low nibbles.
inline Ints nibbles_at(const Fields& block, size_t place, Quad q) {
    return bit_field(block.word(place + 4 * q.i), 4 * q.half, 4);
}

// Q4_0, Q4_1, Q5_0 and Q5_1.
template <class Block, int bits, bool with_minimum>
struct Nibbles : Stored<sizeof(Block), 0, with_minimum ? 2 : 1>,
                 SmallBlocks<(1 << bits) - 1, with_minimum ? no_offset : 1 << (bits - 1)> {
    Floats scale(int) const { return this->half(offsetof(Block, scale)); }
    Floats minimum() const { return this->half(offsetof(Block, minimum)); }

    Ints quad(Quad q) const {
        Ints weights = nibbles_at(*this, offsetof(Block, nibbles), q);
        if constexpr (bits == 5) weights |= spread_bits(this->word(offsetof(Block, fifth_bits)) >> q.in_run(), 4);
        return weights;
    }
};

using Q4_0 = Nibbles<blocks::Q4_0, 4, false>;
using Q4_1 = Nibbles<blocks::Q4_1, 4, true>;
using Q5_0 = Nibbles<blocks::Q5_0, 5, false>;
using Q5_1 = Nibbles<blocks::Q5_1, 5, true>;

struct Q8_0 : Stored<sizeof(blocks::Q8_0), 0, 1>, SmallBlocks<255, signed_weight_bias> {
    Floats scale(int) const { return half(0); }
    Ints quad(Quad q) const {
        return word(offsetof(blocks::Q8_0, values) + q.in_run()) ^ each_byte(signed_weight_bias);
    }
};

constexpr Levels iq4_levels(codebooks::iq4_levels, signed_weight_bias), fp4_levels(codebooks::fp4_levels, 16);

struct IQ4_NL : Stored<sizeof(blocks::IQ4_NL), 0, 1>, SmallBlocks<255, signed_weight_bias> {
    Floats scale(int) const { return half(0); }
    Ints quad(Quad q) const {
        return look_up(iq4_levels.bytes, nibbles_at(*this, offsetof(blocks::IQ4_NL, nibbles), q));
    }
};

struct MXFP4 : Stored<sizeof(blocks::MXFP4), 0, 1, 1>, SmallBlocks<31, 16> {
    // The two lowest powers are subnormal.
    Floats scale(int) const {
        const Ints exponent = load_bytes(block + vector * lanes);
        return as_floats(exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23);
    }

    Ints quad(Quad q) const {
        return look_up(fp4_levels.bytes, nibbles_at(*this, offsetof(blocks::MXFP4, nibbles), q));
    }
};

struct NVFP4 : Stored<sizeof(blocks::NVFP4), 0, 0>, SmallBlocks<31, 16, 64, 16> {
    Floats scale(int group) const {
        const Ints byte = field(0, 8, group), bits = byte & 127;
        const Floats half_of_it = bits < 8 ? to_floats(bits) * 0x1p-10f : as_floats((bits << 20) + ((127 - 8) << 23));
        return byte == 0x7f ? Floats{} : half_of_it;
    }

    Ints quad(Quad q) const {
        const Ints packed = word(offsetof(blocks::NVFP4, nibbles) + 16 * q.run + 8 * q.half + q.i % 2 * 4);
        return look_up(fp4_levels.bytes, bit_field(packed, q.i / 2 * 4, 4));
    }
};

struct Q1_0 : Stored<sizeof(blocks::Q1_0), 0, 1>, SmallBlocks<2, 1, 128> {
    Floats scale(int) const { return half(0); }
    Ints quad(Quad q) const { return spread_bits(word(offsetof(blocks::Q1_0, bits) + 4 * q.run) >> q.in_run(), 1); }
};

} // namespace
} // namespace llama::cpu
