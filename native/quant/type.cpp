#include "quant/type.h"

#include <cstring>

#include "base/error.h"
#include "quant/decode.h"
#include "quant/encode.h"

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
constexpr TypeInfo quantized(Type type, const char* name, decltype(TypeInfo::encode) encode = nullptr) {
    return {type, name, Block::size, sizeof(Block), decode_blocks<Block>, encode};
}

constexpr TypeInfo types[] = {
    {Type::f32, "F32", 1, 4, decode_f32, encode_f32},
    {Type::f16, "F16", 1, 2, decode_16_bit<half_to_float>, encode_f16},
    {Type::bf16, "BF16", 1, 2, decode_16_bit<bfloat_to_float>, encode_bf16},
    quantized<blocks::Q4_0>(Type::q4_0, "Q4_0"),
    quantized<blocks::Q4_1>(Type::q4_1, "Q4_1"),
    quantized<blocks::Q5_0>(Type::q5_0, "Q5_0"),
    quantized<blocks::Q5_1>(Type::q5_1, "Q5_1"),
    quantized<blocks::Q8_0>(Type::q8_0, "Q8_0", encode_q8_0),
    quantized<blocks::Q4_K>(Type::q4_k, "Q4_K"),
    quantized<blocks::Q5_K>(Type::q5_k, "Q5_K"),
    quantized<blocks::Q6_K>(Type::q6_k, "Q6_K"),

    // Known by size alone, so that files holding them can be inspected, and refused by name.
    {Type{10}, "Q2_K", 256, 84},
    {Type{11}, "Q3_K", 256, 110},
    {Type{16}, "IQ2_XXS", 256, 66},
    {Type{17}, "IQ2_XS", 256, 74},
    {Type{18}, "IQ3_XXS", 256, 98},
    {Type{19}, "IQ1_S", 256, 50},
    {Type{20}, "IQ4_NL", 32, 18},
    {Type{21}, "IQ3_S", 256, 110},
    {Type{22}, "IQ2_S", 256, 82},
    {Type{23}, "IQ4_XS", 256, 136},
    {Type{24}, "I8", 1, 1},
    {Type{25}, "I16", 1, 2},
    {Type{26}, "I32", 1, 4},
    {Type{27}, "I64", 1, 8},
    {Type{28}, "F64", 1, 8},
    {Type{29}, "IQ1_M", 256, 56},
    {Type{34}, "TQ1_0", 256, 54},
    {Type{35}, "TQ2_0", 256, 66},
    {Type{39}, "MXFP4", 32, 17},
    {Type{40}, "NVFP4", 64, 36},
    {Type{41}, "Q1_0", 128, 18},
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
