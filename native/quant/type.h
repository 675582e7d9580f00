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
    q4_k = 12,
    q5_k = 13,
    q6_k = 14,
    bf16 = 30,
};

struct TypeInfo {
    Type type;
    const char* name;
    uint32_t block_size; // weights
    uint32_t block_bytes;
    // Both take a whole number of blocks, at any alignment. Null where there is none: such a type can be listed and
    // copied, but not run or made.
    void (*decode)(const std::byte* blocks, float* values, size_t count) = nullptr;
    void (*encode)(const float* values, std::byte* blocks, size_t count) = nullptr;

    size_t bytes_of(size_t count) const { return count / block_size * block_bytes; }
};

// Null for an id that no stored tensor has.
const TypeInfo* find_type(uint32_t id);
const TypeInfo& info(Type type);

} // namespace llama
