#include "quant/type.h"

#include <cstring>

#include "base/error.h"
#include "quant/decode.h"

namespace llama {
namespace {

void decode_f32(const std::byte* data, float* values, size_t count) {
    std::memcpy(values, data, count * sizeof(float));
}

template <float widen(uint16_t)>
void decode_16_bit(const std::byte* data, float* values, size_t count) {
    for (size_t i = 0; i < count; ++i) {
        uint16_t bits;
        std::memcpy(&bits, data + i * sizeof bits, sizeof bits);
        values[i] = widen(bits);
    }
}

template <class Block>
void decode_blocks(const std::byte* data, float* values, size_t count) {
    for (size_t i = 0; i < count / Block::size; ++i) {
        Block block;
        std::memcpy(&block, data + i * sizeof block, sizeof block);
        blocks::decode(block, values + i * Block::size);
    }
}

template <class Block>
constexpr TypeInfo quantized(Type type, const char* name) {
    return {type, name, Block::size, sizeof(Block), decode_blocks<Block>};
}

constexpr TypeInfo types[] = {
    {Type::f32, "F32", 1, 4, decode_f32},
    {Type::f16, "F16", 1, 2, decode_16_bit<half_to_float>},
    {Type::bf16, "BF16", 1, 2, decode_16_bit<bfloat_to_float>},
    quantized<blocks::Q4_0>(Type::q4_0, "Q4_0"),
    quantized<blocks::Q4_1>(Type::q4_1, "Q4_1"),
    quantized<blocks::Q5_0>(Type::q5_0, "Q5_0"),
    quantized<blocks::Q5_1>(Type::q5_1, "Q5_1"),
    quantized<blocks::Q8_0>(Type::q8_0, "Q8_0"),
    quantized<blocks::Q4_K>(Type::q4_k, "Q4_K"),
    quantized<blocks::Q5_K>(Type::q5_k, "Q5_K"),
    quantized<blocks::Q6_K>(Type::q6_k, "Q6_K"),
    quantized<blocks::Q2_K>(Type::q2_k, "Q2_K"),
    quantized<blocks::Q3_K>(Type::q3_k, "Q3_K"),
    quantized<blocks::IQ2_XXS>(Type::iq2_xxs, "IQ2_XXS"),
    quantized<blocks::IQ2_XS>(Type::iq2_xs, "IQ2_XS"),
    quantized<blocks::IQ3_XXS>(Type::iq3_xxs, "IQ3_XXS"),
    quantized<blocks::IQ1_S>(Type::iq1_s, "IQ1_S"),
    quantized<blocks::IQ4_NL>(Type::iq4_nl, "IQ4_NL"),
    quantized<blocks::IQ3_S>(Type::iq3_s, "IQ3_S"),
    quantized<blocks::IQ2_S>(Type::iq2_s, "IQ2_S"),
    quantized<blocks::IQ4_XS>(Type::iq4_xs, "IQ4_XS"),
    quantized<blocks::IQ1_M>(Type::iq1_m, "IQ1_M"),
    quantized<blocks::TQ1_0>(Type::tq1_0, "TQ1_0"),
    quantized<blocks::TQ2_0>(Type::tq2_0, "TQ2_0"),
    quantized<blocks::MXFP4>(Type::mxfp4, "MXFP4"),
    quantized<blocks::NVFP4>(Type::nvfp4, "NVFP4"),
    quantized<blocks::Q1_0>(Type::q1_0, "Q1_0"),

    // Known by size alone, so that files holding them can be inspected, and refused by name.
    {Type{24}, "I8", 1, 1},
    {Type{25}, "I16", 1, 2},
    {Type{26}, "I32", 1, 4},
    {Type{27}, "I64", 1, 8},
    {Type{28}, "F64", 1, 8},
};

} // namespace

const TypeInfo* find_type(uint32_t id) {
    for (const TypeInfo& candidate : types) {
        if (candidate.type == Type{id}) return &candidate;
    }
    return nullptr;
}

const TypeInfo& info(Type type) {
    const auto id = static_cast<uint32_t>(type);
    const TypeInfo* found = find_type(id);
    if (!found) fail(Status::invalid_argument, "unknown weight type ", id);
    return *found;
}

} // namespace llama
