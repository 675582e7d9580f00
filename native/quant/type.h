#pragma once

#include <cstddef>
#include <cstdint>

namespace llama {

// How a tensor's values are stored. The values are GGUF's type ids.
enum class Type : uint32_t {
    f32 = 0,
    f16 = 1,
    q4_0 = 2,
    q4_1 = 3,
    q5_0 = 6,
    q5_1 = 7,
    q8_0 = 8,
    q2_k = 10,
    q3_k = 11,
    q4_k = 12,
    q5_k = 13,
    q6_k = 14,
    iq2_xxs = 16,
    iq2_xs = 17,
    iq3_xxs = 18,
    iq1_s = 19,
    iq4_nl = 20,
    iq3_s = 21,
    iq2_s = 22,
    iq4_xs = 23,
    iq1_m = 29,
    bf16 = 30,
    tq1_0 = 34,
    tq2_0 = 35,
    mxfp4 = 39,
    nvfp4 = 40,
    q1_0 = 41,
};

struct TypeInfo {
    Type type;
    const char* name;
    uint32_t block_size; // weights
    uint32_t block_bytes;
    // Takes a whole number of blocks, at any alignment. Null for a type that can be listed and copied, but not run.
    void (*decode)(const std::byte* blocks, float* values, size_t count) = nullptr;

    size_t bytes_of(size_t count) const { return count / block_size * block_bytes; }
};

// Null for an id that no stored tensor has.
const TypeInfo* find_type(uint32_t id);
const TypeInfo& info(Type type);

} // namespace llama
