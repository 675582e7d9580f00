#include "memory/crc32.h"

#include <array>

namespace llama {
namespace {

constexpr size_t stride = 16;

// tables[n][byte] is the remainder of that byte followed by n zeros, so a stride's bytes are looked up independently.
constexpr auto tables = [] {
    std::array<std::array<uint32_t, 256>, stride> result{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
        uint32_t remainder = byte;
        for (auto& table : result) {
            for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder & 1 ? 0xEDB88320 : 0);
            table[byte] = remainder;
        }
    }
    return result;
}();

} // namespace

uint32_t crc32(std::span<const std::byte> bytes, uint32_t so_far) {
    uint32_t remainder = ~so_far;
    for (; bytes.size() >= stride; bytes = bytes.subspan(stride)) {
        uint32_t next = 0;
#pragma GCC unroll 16
        for (size_t i = stride; i-- > 0;) {
            const uint32_t carried = i < 4 ? remainder >> 8 * i & 0xFF : 0;
            next ^= tables[stride - 1 - i][std::to_integer<uint32_t>(bytes[i]) ^ carried];
        }
        remainder = next;
    }
    for (const std::byte byte : bytes) {
        remainder = remainder >> 8 ^ tables[0][std::to_integer<uint32_t>(byte) ^ (remainder & 0xFF)];
    }
    return ~remainder;
}

} // namespace llama
