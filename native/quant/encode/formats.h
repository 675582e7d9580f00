// Each format whose weights are independent levels: what it can store, how hard to search, and where its bits go.
// `effort` is for weights with importance, which repay a wider search, and `plain_effort` for those without.
#pragma once

#include "quant/blocks.h"
#include "quant/encode/choice.h"

namespace llama::encode {

// Takes `bits` bits of each code, from bit `shift` up. Byte i gets those of codes i, i + width, i + 2 * width...
template <int bits, int width>
void interleave(const uint8_t* codes, int shift, uint8_t* out) {
    uint8_t bytes[width] = {};
    for (int run = 0; run < 8 / bits; ++run) {
        for (int i = 0; i < width; ++i) bytes[i] |= (codes[run * width + i] >> shift & ((1 << bits) - 1)) << run * bits;
    }
    std::memcpy(out, bytes, width);
}

// The same, for each stretch of codes until `out` is full.
template <int bits, int width, size_t n_bytes>
void pack_runs(const uint8_t* codes, uint8_t (&out)[n_bytes], int shift = 0) {
    for (size_t i = 0; i < n_bytes; i += width) interleave<bits, width>(codes + i * 8 / bits, shift, out + i);
}

// One bit of each code, in order. The product gathers the lowest bits of eight bytes into its top byte.
template <size_t n_bytes>
void pack_bits(const uint8_t* codes, uint8_t (&out)[n_bytes], int shift = 0) {
    for (size_t i = 0; i < n_bytes; ++i) {
        uint64_t eight;
        std::memcpy(&eight, codes + 8 * i, sizeof eight);
        out[i] = static_cast<uint8_t>((eight >> shift & 0x0101010101010101) * 0x0102040810204080 >> 56);
    }
}

template <class Stored, class Grid, bool offset = false>
struct Nibbles : Flat<Grid, 32, offset> {
    using Block = Stored;
    static void pack(const auto& choice, Block& block) {
        block.scale = Half::bits(choice.scale);
        if constexpr (offset) block.minimum = Half::bits(choice.offset);
        pack_runs<4, 16>(choice.codes, block.nibbles);
        if constexpr (requires { block.fifth_bits; }) pack_bits(choice.codes, block.fifth_bits, 4);
    }
};

struct Q4_0 : Nibbles<blocks::Q4_0, Integers<-8, 7>> {
    static constexpr Effort plain_effort{3, -0.5f, 0.8f, 0}, effort{14, -1, 1.2f, 1};
};

struct Q4_1 : Nibbles<blocks::Q4_1, Integers<0, 15>, true> {
    static constexpr Effort plain_effort{2, -0.5f, 0.8f, 0}, effort{28, -0.7f, 0.9f, 2};
};

struct Q5_0 : Nibbles<blocks::Q5_0, Integers<-16, 15>> {
    static constexpr Effort plain_effort{3, -1, 0.8f, 0}, effort{14, -2, 1, 1};
};

struct Q5_1 : Nibbles<blocks::Q5_1, Integers<0, 31>, true> {
    static constexpr Effort plain_effort{2, -0.5f, 0.8f, 0}, effort{28, -1, 0.8f, 2};
};

struct IQ4_NL : Nibbles<blocks::IQ4_NL, NonLinear> {
    static constexpr Effort plain_effort{20, -25, 25, 2}, effort{24, -30, 30, 2};
};

struct Q8_0 : Flat<Integers<-127, 127>, 32> {
    using Block = blocks::Q8_0;
    static constexpr Effort effort{2, -2, 0, 0}, plain_effort = effort;
    static void pack(const Choice& choice, Block& block) {
        block.scale = Half::bits(choice.scale);
        for (int i = 0; i < 32; ++i) block.values[i] = static_cast<int8_t>(choice.codes[i] - 127);
    }
};

struct Q2_K : Nested<Integers<0, 3>, 16, Integers<0, 15>, true> {
    using Block = blocks::Q2_K;
    static constexpr Effort plain_effort{10, -0.2f, 0.8f, 1}, effort{20, -0.4f, 1, 2};
    static constexpr int rounds = 2;
    static void pack(const Choice& choice, Block& block) {
        block.scale = Half::bits(choice.scale);
        block.minimum_scale = Half::bits(-choice.offset);
        for (int g = 0; g < 16; ++g) block.groups[g] = choice.scale_codes[g] | choice.offset_codes[g] << 4;
        pack_runs<2, 32>(choice.codes, block.pairs);
    }
};

struct Q3_K : Nested<Integers<-4, 3>, 16, Integers<-32, 31>> {
    using Block = blocks::Q3_K;
    static constexpr Effort plain_effort{6, -0.6f, 0.9f, 0}, effort{14, -1, 1.2f, 1};
    static constexpr int rounds = 0;
    static void pack(const Choice& choice, Block& block) {
        block.scale = Half::bits(choice.scale);
        interleave<4, 8>(choice.scale_codes, 0, block.groups);
        interleave<2, 4>(choice.scale_codes, 4, block.groups + 8);
        pack_runs<2, 32>(choice.codes, block.pairs);
        pack_runs<1, 32>(choice.codes, block.third_bits, 2);
    }
};

template <class Stored, int highest>
struct EightGroups : Nested<Integers<0, highest>, 32, Integers<0, 63>, true> {
    using Block = Stored;
    static constexpr int rounds = 1;
    static void pack(const auto& choice, Block& block) {
        block.scale = Half::bits(choice.scale);
        block.minimum_scale = Half::bits(-choice.offset);
        const uint8_t *scales = choice.scale_codes, *minimums = choice.offset_codes;
        for (int g = 0; g < 4; ++g) {
            block.groups[g] = scales[g] | scales[g + 4] >> 4 << 6;
            block.groups[g + 4] = minimums[g] | minimums[g + 4] >> 4 << 6;
            block.groups[g + 8] = (scales[g + 4] & 15) | (minimums[g + 4] & 15) << 4;
        }
        pack_runs<4, 32>(choice.codes, block.nibbles);
        if constexpr (requires { block.fifth_bits; }) pack_runs<1, 32>(choice.codes, block.fifth_bits, 4);
    }
};

struct Q4_K : EightGroups<blocks::Q4_K, 15> {
    static constexpr Effort plain_effort{20, -0.6f, 0.7f, 1}, effort{28, -0.7f, 0.9f, 1};
};

struct Q5_K : EightGroups<blocks::Q5_K, 31> {
    static constexpr Effort plain_effort{20, -0.8f, 0.7f, 1}, effort{28, -1, 0.8f, 1};
};

struct Q6_K : Nested<Integers<-32, 31>, 16, Integers<-128, 127>> {
    using Block = blocks::Q6_K;
    static constexpr Effort plain_effort{16, -6, 0.5f, 0}, effort{16, -6, 0.5f, 0};
    static constexpr int rounds = 0;
    static void pack(const Choice& choice, Block& block) {
        block.scale = Half::bits(choice.scale);
        for (int g = 0; g < 16; ++g) block.group_scales[g] = static_cast<int8_t>(choice.scale_codes[g] - 128);
        pack_runs<4, 64>(choice.codes, block.nibbles);
        pack_runs<2, 32>(choice.codes, block.top_bits, 4);
    }
};

struct IQ4_XS : Nested<NonLinear, 32, Integers<-32, 31>> {
    using Block = blocks::IQ4_XS;
    static constexpr Effort plain_effort{20, -25, 25, 1}, effort{24, -30, 30, 1};
    static constexpr int rounds = 1;
    static void pack(const Choice& choice, Block& block) {
        block.scale = Half::bits(choice.scale);
        pack_runs<4, 1>(choice.scale_codes, block.group_nibbles);
        for (int g = 0; g < 8; ++g) {
            block.group_top_bits |= choice.scale_codes[g] >> 4 << 2 * g;
            pack_runs<4, 16>(choice.codes + 32 * g, block.nibbles[g]);
        }
    }
};

struct MXFP4 : Flat<Float4, 32, false, PowerOfTwo> {
    using Block = blocks::MXFP4;
    static constexpr Effort effort{2, 6, 6, 0}, plain_effort = effort;
    static void pack(const Choice& choice, Block& block) {
        block.exponent = Scale::bits(choice.scale);
        pack_runs<4, 16>(choice.codes, block.nibbles);
    }
};

struct NVFP4 : Flat<Float4, 16, false, Float8> {
    using Block = blocks::NVFP4;
    static constexpr Effort effort{10, 3, 3, 0}, plain_effort = effort;
    static void pack(const Choice& choice, size_t group, Block& block) {
        block.group_scales[group] = Scale::bits(choice.scale);
        pack_runs<4, 8>(choice.codes, block.nibbles[group]);
    }
};

struct Ternary : Flat<Integers<-1, 1>, 256> {
    static constexpr Effort effort{2, 1.8f, 1.8f, 1}, plain_effort = effort;
};

struct TQ2_0 : Ternary {
    using Block = blocks::TQ2_0;
    static void pack(const Choice& choice, Block& block) {
        block.scale = Half::bits(choice.scale);
        pack_runs<2, 32>(choice.codes, block.pairs);
    }
};

struct TQ1_0 : Ternary {
    using Block = blocks::TQ1_0;
    static void pack(const Choice& choice, Block& block) {
        block.scale = Half::bits(choice.scale);
        pack_digits<32, 5>(choice.codes, block.fractions);
        pack_digits<16, 5>(choice.codes + 160, block.fractions + 32);
        pack_digits<4, 4>(choice.codes + 240, block.fractions + 48);
    }

    // Rounds up, because the decoder truncates.
    template <int width, int n_runs>
    static void pack_digits(const uint8_t* codes, uint8_t* out) {
        for (int i = 0; i < width; ++i) {
            uint16_t number = 0;
            for (int run = 0; run < 5; ++run) number = number * 3 + (run < n_runs ? codes[run * width + i] : 0);
            out[i] = static_cast<uint8_t>(static_cast<uint16_t>(number * 256 + 242) / 243);
        }
    }
};

struct Q1_0 : Flat<Signs, 128> {
    using Block = blocks::Q1_0;
    static constexpr Effort effort{1, 0, 0, 0}, plain_effort = effort; // The signs are given, so one step is exact.
    static void pack(const Choice& choice, Block& block) {
        block.scale = Half::bits(choice.scale);
        pack_bits(choice.codes, block.bits);
    }
};

} // namespace llama::encode
