#include "quant/encode/encoder.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "quant/encode/codebook.h"
#include "quant/encode/flat.h"
#include "quant/encode/formats.h"
#include "quant/encode/nested.h"
#include "quant/half.h"

namespace llama {
namespace {

constexpr float float_max = std::numeric_limits<float>::max();

// The first value outside the range, or null. The usual case has no branch, so that it is vectorized.
const float* find_outside(const float* values, size_t count, float lowest, float highest) {
    const auto inside = [=](float value) { return (value >= lowest) & (value <= highest); };
    int all_inside = 1;
    for (size_t i = 0; i < count; ++i) all_inside &= inside(values[i]);
    return all_inside ? nullptr : std::find_if_not(values, values + count, inside);
}

void check(Type type, float limit, const float* values, const float* importance, size_t count) {
    if (const float* bad = find_outside(values, count, -limit, limit))
        fail(Status::invalid_argument, "the value ", *bad, " cannot be stored as ", info(type).name);
    if (const float* bad = importance ? find_outside(importance, count, 0, float_max) : nullptr)
        fail(Status::invalid_argument, "importance must be finite and not negative, but one is ", *bad);
}

void encode_f32(const float* values, const float* importance, std::byte* out, size_t count) {
    check(Type::f32, float_max, values, importance, count);
    std::memcpy(out, values, count * sizeof(float));
}

template <Type type, uint16_t narrow(float), float widen(uint16_t), uint16_t largest>
void encode_16_bit(const float* values, const float* importance, std::byte* out, size_t count) {
    check(type, widen(largest), values, importance, count);
    for (size_t i = 0; i < count; ++i) {
        const uint16_t bits = narrow(values[i]);
        std::memcpy(out + i * sizeof bits, &bits, sizeof bits);
    }
}

template <Type type, class Format>
void encode_levels(const float* values, const float* importance, std::byte* out, size_t count) {
    check(type, encode::limit_of<Format>, values, importance, count);
    if constexpr (Format::n_groups > 1) {
        encode::encode_nested<Format>(values, importance, out, count);
    } else {
        encode::encode_flat<Format>(values, importance, out, count);
    }
}

// With no importance there is no search: every converter gives these same bytes.
void encode_q8_0(const float* values, const float* importance, std::byte* out, size_t count) {
    using namespace encode;
    if (importance) return encode_levels<Type::q8_0, Q8_0>(values, importance, out, count);

    check(Type::q8_0, limit_of<Q8_0>, values, nullptr, count);
    for (const float* end = values + count; values != end; values += 32, out += sizeof(blocks::Q8_0)) {
        Floats largest{};
        for (int i = 0; i < 32; i += n_lanes) largest = max(largest, abs(load(values + i)));

        const float scale = largest_of(largest) / 127;
        blocks::Q8_0 block{float_to_half(scale), {}};
        if (block.scale != 0) {
            // Halves round away from zero. Adding a whole half would also carry the float just below one.
            const float inverse = 1 / scale;
            for (int i = 0; i < 32; ++i) {
                const float scaled = values[i] * inverse;
                block.values[i] = static_cast<int8_t>(scaled + std::copysign(0x1.fffffep-2f, scaled));
            }
        }
        std::memcpy(out, &block, sizeof block);
    }
}

// Every codebook format reaches at least this many times its block's scale.
constexpr float codebook_reach = 15;

template <Type type>
void encode_codebook(const float* values, const float* importance, std::byte* out, size_t count) {
    check(type, half_max * codebook_reach, values, importance, count);
    codebook_encoder_for(type)(values, importance, out, count);
}

} // namespace

Encoder encoder_for(Type type) {
    using enum Type;
    switch (type) {
    case f32: return encode_f32;
    case f16: return encode_16_bit<f16, float_to_half, half_to_float, 0x7bff>;
    case bf16: return encode_16_bit<bf16, float_to_bfloat, bfloat_to_float, 0x7f7f>;
    case q8_0: return encode_q8_0;
    case q4_0: return encode_levels<q4_0, encode::Q4_0>;
    case q4_1: return encode_levels<q4_1, encode::Q4_1>;
    case q5_0: return encode_levels<q5_0, encode::Q5_0>;
    case q5_1: return encode_levels<q5_1, encode::Q5_1>;
    case q2_k: return encode_levels<q2_k, encode::Q2_K>;
    case q3_k: return encode_levels<q3_k, encode::Q3_K>;
    case q4_k: return encode_levels<q4_k, encode::Q4_K>;
    case q5_k: return encode_levels<q5_k, encode::Q5_K>;
    case q6_k: return encode_levels<q6_k, encode::Q6_K>;
    case iq4_nl: return encode_levels<iq4_nl, encode::IQ4_NL>;
    case iq4_xs: return encode_levels<iq4_xs, encode::IQ4_XS>;
    case tq1_0: return encode_levels<tq1_0, encode::TQ1_0>;
    case tq2_0: return encode_levels<tq2_0, encode::TQ2_0>;
    case mxfp4: return encode_levels<mxfp4, encode::MXFP4>;
    case nvfp4: return encode_levels<nvfp4, encode::NVFP4>;
    case q1_0: return encode_levels<q1_0, encode::Q1_0>;
    case iq1_s: return encode_codebook<iq1_s>;
    case iq1_m: return encode_codebook<iq1_m>;
    case iq2_xxs: return encode_codebook<iq2_xxs>;
    case iq2_xs: return encode_codebook<iq2_xs>;
    case iq2_s: return encode_codebook<iq2_s>;
    case iq3_xxs: return encode_codebook<iq3_xxs>;
    case iq3_s: return encode_codebook<iq3_s>;
    default: return nullptr;
    }
}

} // namespace llama
