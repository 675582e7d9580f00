// Unpacks the g-th sixteen weights of a block, in each format of quant/blocks.h. The twins share this.
#pragma once

#include "blocks.h"

// weight = scale * (byte - zero) + minimum
struct Codes {
    uint4 bytes;
    float zero, scale, minimum;
};

static const uint each_byte = 0x01010101;

DEVICE Codes codes(uint4 bytes, float zero, float scale, float minimum) {
    const Codes result = {bytes, zero, scale, minimum};
    return result;
}

// The same field of each byte.
DEVICE uint4 fields(uint4 bytes, uint first, uint count) { return bytes >> first & each_byte * ((1u << count) - 1); }

// The lowest bits, each in a byte of its own.
DEVICE uint spread_four(uint flags) { return (flags & 15) * 0x00204081 & each_byte; }
DEVICE uint4 spread_sixteen(uint flags) {
    return make_uint4(spread_four(flags), spread_four(flags >> 4), spread_four(flags >> 8), spread_four(flags >> 12));
}

// The tables are quant/codebooks.h's, plus 128.
DEVICE Codes levels(uint4 nibbles, uint4 table, float scale) {
    return codes(make_uint4(look_up(nibbles.x, table), look_up(nibbles.y, table), look_up(nibbles.z, table),
                            look_up(nibbles.w, table)),
                 128.0f, scale, 0.0f);
}
DEVICE Codes iq4_levels(uint4 nibbles, float scale) {
    return levels(nibbles, make_uint4(0x3f2d1801u, 0x766a5d4fu, 0xa6998d81u, 0xf1d9c5b5u), scale);
}
DEVICE Codes fp4_levels(uint4 nibbles, float scale) {
    return levels(nibbles, make_uint4(0x83828180u, 0x8c888684u, 0x7d7e7f80u, 0x74787a7cu), scale);
}

DEVICE uint4 nibbles_of(Block block, uint g) { return fields(cell(block, 0), 4 * g, 4); }

DEVICE uint4 five_bits_of(Block block, uint g, uint offset) {
    return nibbles_of(block, g) | spread_sixteen(load_short(block.head + offset + 2 * g)) << 4;
}

DEVICE Codes with_k_scales(Block block, uint g, uint4 bytes) {
    const uint4 header = cell(block, 0);
    const uint late = g / 8; // Shifting by it, and not branching, lets neighbouring groups share all this.
    const uint scales = (header.y >> 2 * late & 0x30303030) | ((late != 0 ? header.w : header.y) & 0x0f0f0f0f);
    const uint minimums = (header.z >> 2 * late & 0x30303030) | ((late != 0 ? header.w >> 4 : header.z) & 0x0f0f0f0f);
    return codes(bytes, 0.0f, from_half(header.x) * float(bits(scales, g / 2 % 4 * 8, 8)),
                 -from_half(header.x >> 16) * float(bits(minimums, g / 2 % 4 * 8, 8)));
}

DEVICE uint4 k_nibbles(Block block, uint g, uint first_cell) {
    return fields(cell(block, first_cell + g / 4 * 2 + g % 2), g / 2 % 2 * 4, 4);
}

DEVICE uint4 k_pairs(Block block, uint g, uint first_cell) {
    return fields(cell(block, first_cell + g / 8 * 2 + g % 2), g / 2 % 4 * 2, 2);
}

DEVICE Codes unpack_q2_k(Block block, uint g) {
    const uint both = byte_of(block, g);
    return codes(k_pairs(block, g, 1), 0.0f, load_half(block.tail) * float(both & 15),
                 -load_half(block.tail + 2) * float(both >> 4));
}

DEVICE Codes unpack_q3_k(Block block, uint g) {
    const uint low = bits(load_byte(block.tail + g % 8), g / 8 * 4, 4);
    const uint top = bits(load_byte(block.tail + 8 + g % 4), g / 4 * 2, 2);
    return codes(k_pairs(block, g, 2) | fields(cell(block, g % 2), g / 2, 1) << 2, 4.0f,
                 load_half(block.tail + 12) * (float(low | top << 4) - 32.0f), 0.0f);
}

DEVICE Codes unpack_q6_k(Block block, uint g) {
    const uint4 low = fields(cell(block, g / 8 * 4 + g % 4), g / 4 % 2 * 4, 4);
    const float scale = float(int(byte_of(block, 192 + g) << 24) >> 24);
    return codes(low | k_pairs(block, g, 8) << 4, 32.0f, load_half(block.tail) * scale, 0.0f);
}

DEVICE Codes unpack_iq4_xs(Block block, uint g) {
    const uint low = bits(load_two_shorts(block.head + 4), g / 2 * 4, 4);
    const uint top = bits(load_short(block.head + 2), g / 2 * 2, 2);
    return iq4_levels(fields(cell(block, g / 2), g % 2 * 4, 4),
                      load_half(block.head) * (float(low | top << 4) - 32.0f));
}

DEVICE Codes unpack_mxfp4(Block block, uint g) {
    const uint exponent = load_byte(block.head);
    return fp4_levels(nibbles_of(block, g), from_bits(exponent < 2 ? 0x00200000u << exponent : (exponent - 1) << 23));
}

DEVICE Codes unpack_nvfp4(Block block, uint g) {
    const uint first = word(block, 2 * g), second = word(block, 2 * g + 1), e4m3 = load_byte(block.head + g);
    // Its bits are those of a half that is 256 times too small.
    return fp4_levels(fields(make_uint4(first, second, first >> 4, second >> 4), 0, 4),
                      e4m3 == 0x7f ? 0.0f : from_half((e4m3 & 0x7f) << 7) * 128.0f);
}

// The n-th digit in base 3 of each byte.
DEVICE uint digits(uint fractions, uint n) {
    const uint power = n == 4 ? 81 : bits(0x1b090301, 8 * (n % 4), 8), alternate = 0x00ff00ff;
    const uint even = ((fractions & alternate) * power & alternate) * 3;
    const uint odd = ((fractions >> 8 & alternate) * power & alternate) * 3;
    return (even >> 8 & 0x00030003) | (odd & 0x03000300);
}

DEVICE Codes unpack_tq1_0(Block block, uint g) {
    const uint4 from = cell(block, g < 10 ? g % 2 : 2);
    const uint n = g < 10 ? g / 2 : g - 10, last = load_two_shorts(block.tail);
    const uint4 usual = make_uint4(digits(from.x, n), digits(from.y, n), digits(from.z, n), digits(from.w, n));
    const uint4 ending = make_uint4(digits(last, 0), digits(last, 1), digits(last, 2), digits(last, 3));
    return codes(g < 15 ? usual : ending, 1.0f, load_half(block.tail + 4), 0.0f);
}

// A codebook holds a byte for each weight: its magnitude, or for IQ1 eight times its value plus 128.
DEVICE uint4 entries_of_eight(Block block, uint first, uint second) {
    return make_uint4(load_entry(block.codebook, 2 * first), load_entry(block.codebook, 2 * first + 1),
                      load_entry(block.codebook, 2 * second), load_entry(block.codebook, 2 * second + 1));
}

DEVICE uint entry_of_four(Block block, uint indices, uint top_bits, uint n) {
    return load_entry(block.codebook, bits(indices, 8 * n, 8) | bits(top_bits, n, 1) << 8);
}

DEVICE uint4 entries_of_four(Block block, uint indices, uint top_bits) {
    return make_uint4(entry_of_four(block, indices, top_bits, 0), entry_of_four(block, indices, top_bits, 1),
                      entry_of_four(block, indices, top_bits, 2), entry_of_four(block, indices, top_bits, 3));
}

DEVICE uint eight_signs(uint seven) { return (seven & 127) | (count_bits(seven & 127) & 1) << 7; }
DEVICE uint sixteen_signs(uint fourteen) { return eight_signs(fourteen) | eight_signs(fourteen >> 7) << 8; }

// No magnitude is zero, so negating one never carries into the next.
DEVICE Codes with_signs(Block block, uint4 magnitudes, uint signs, uint group_scale, float constant_factor) {
    const uint4 negative = spread_sixteen(signs);
    return codes(((magnitudes ^ negative * 255u) + negative) ^ each_byte * 128, 128.0f,
                 load_half(block.head) * constant_factor * float(2 * group_scale + 1), 0.0f);
}

DEVICE Codes unpack_iq2_xxs(Block block, uint g) {
    const uint indices = short_of(block, g / 2 * 4 + g % 2), rest = word(block, g | 1);
    return with_signs(block, entries_of_eight(block, indices & 255, indices >> 8), sixteen_signs(rest >> g % 2 * 14),
                      rest >> 28, 0.125f);
}

DEVICE Codes unpack_iq2_xs(Block block, uint g) {
    const uint both = word(block, g);
    return with_signs(block, entries_of_eight(block, both & 511, both >> 16 & 511),
                      eight_signs(both >> 9) | eight_signs(both >> 25) << 8,
                      bits(load_byte(block.tail + g / 2), g % 2 * 4, 4), 0.125f);
}

DEVICE Codes unpack_iq2_s(Block block, uint g) {
    const uint indices = short_of(block, g), top = bits(word(block, 16 + g / 8), g % 8 * 4, 4);
    return with_signs(block, entries_of_eight(block, (indices & 255) | (top & 3) << 8, indices >> 8 | top >> 2 << 8),
                      short_of(block, 16 + g), bits(word(block, 18 + g / 8), g % 8 * 4, 4), 0.125f);
}

DEVICE Codes unpack_iq3_xxs(Block block, uint g) {
    const uint rest = word(block, 16 + g / 2);
    return with_signs(block, entries_of_four(block, word(block, g), 0), sixteen_signs(rest >> g % 2 * 14), rest >> 28,
                      0.25f);
}

DEVICE Codes unpack_iq3_s(Block block, uint g) {
    return with_signs(block, entries_of_four(block, word(block, g), load_byte(block.tail + g / 2) >> g % 2 * 4),
                      load_short(block.tail + 8 + 2 * g), bits(load_byte(block.tail + 40 + g / 4), g / 2 % 2 * 4, 4),
                      1.0f);
}

// Each of `first` and `second` is three more bits of an entry, and then whether it is lowered.
DEVICE Codes shifted(Block block, uint g, uint first, uint second, float scale, uint group_scale) {
    const uint indices = short_of(block, g);
    const uint a = (first & 8) != 0 ? 0 : 2 * each_byte, b = (second & 8) != 0 ? 0 : 2 * each_byte;
    const uint4 entries = entries_of_eight(block, (indices & 255) | (first & 7) << 8, indices >> 8 | (second & 7) << 8);
    return codes(entries + make_uint4(a, a, b, b), 129.0f, scale * 0.125f * float(2 * group_scale + 1), 0.0f);
}

DEVICE Codes unpack_iq1_s(Block block, uint g) {
    const uint rest = short_of(block, 16 + g / 2), lowered = rest >> 15 << 3;
    return shifted(block, g, bits(rest, g % 2 * 6, 3) | lowered, bits(rest, g % 2 * 6 + 3, 3) | lowered,
                   load_half(block.head), bits(rest, 12, 3));
}

DEVICE Codes unpack_iq1_m(Block block, uint g) {
    const uint tops = byte_of(block, 32 + g), low = load_two_shorts(block.tail), high = load_two_shorts(block.tail + 4);
    const uint scale = bits(low, 12, 4) | low >> 28 << 4 | bits(high, 12, 4) << 8 | high >> 28 << 12;
    return shifted(block, g, tops, tops >> 4, from_half(scale),
                   bits(g < 8 ? low : high, g / 4 % 2 * 16 + g % 4 * 3, 3));
}

DEVICE Codes unpack(uint type, Block block, uint g) {
    switch (type) {
    case Q4_0: return codes(nibbles_of(block, g), 8.0f, load_half(block.head), 0.0f);
    case Q4_1: return codes(nibbles_of(block, g), 0.0f, load_half(block.head), load_half(block.head + 2));
    case Q5_0: return codes(five_bits_of(block, g, 2), 16.0f, load_half(block.head), 0.0f);
    case Q5_1: return codes(five_bits_of(block, g, 4), 0.0f, load_half(block.head), load_half(block.head + 2));
    case Q8_0: return codes(cell(block, g) ^ each_byte * 128, 128.0f, load_half(block.head), 0.0f);
    case Q2_K: return unpack_q2_k(block, g);
    case Q3_K: return unpack_q3_k(block, g);
    case Q4_K: return with_k_scales(block, g, k_nibbles(block, g, 1));
    case Q5_K: return with_k_scales(block, g, k_nibbles(block, g, 3) | fields(cell(block, 1 + g % 2), g / 2, 1) << 4);
    case Q6_K: return unpack_q6_k(block, g);
    case IQ2_XXS: return unpack_iq2_xxs(block, g);
    case IQ2_XS: return unpack_iq2_xs(block, g);
    case IQ2_S: return unpack_iq2_s(block, g);
    case IQ3_XXS: return unpack_iq3_xxs(block, g);
    case IQ3_S: return unpack_iq3_s(block, g);
    case IQ1_S: return unpack_iq1_s(block, g);
    case IQ1_M: return unpack_iq1_m(block, g);
    case IQ4_NL: return iq4_levels(nibbles_of(block, g), load_half(block.head));
    case IQ4_XS: return unpack_iq4_xs(block, g);
    case TQ1_0: return unpack_tq1_0(block, g);
    case TQ2_0: return codes(k_pairs(block, g, 0), 1.0f, load_half(block.tail), 0.0f);
    case MXFP4: return unpack_mxfp4(block, g);
    case NVFP4: return unpack_nvfp4(block, g);
    default: return codes(spread_sixteen(short_of(block, g)) << 1, 1.0f, load_half(block.head), 0.0f); // Q1_0
    }
}
