// What the reader and the writer agree on.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/arithmetic.h"

namespace llama::gguf {

static_assert(std::endian::native == std::endian::little, "numbers are copied to and from files as they are");

constexpr std::string_view magic = "GGUF";
constexpr size_t default_alignment = 32;

// docs/models.md states these. Each is far above what any published model needs.
namespace limits {
constexpr size_t header_bytes = size_t{1} << 30;
constexpr size_t entries = size_t{1} << 20;
constexpr size_t tensors = size_t{1} << 20;
constexpr size_t name_bytes = 65535; // of a key or a tensor
constexpr size_t array_length = size_t{1} << 26;
constexpr size_t alignment = size_t{1} << 24;
constexpr int64_t parts = 65535; // of a split model
constexpr int64_t tensor_weights = int64_t{1} << 48;
} // namespace limits

// Refuses a key or a tensor name that is empty, too long, or not a C string.
void check_name(std::string_view name, const char* what);

} // namespace llama::gguf
