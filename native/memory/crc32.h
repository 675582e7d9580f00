#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace llama {

// The CRC-32 of gzip and PNG. To go on from earlier bytes, pass their result.
uint32_t crc32(std::span<const std::byte> bytes, uint32_t so_far = 0);

} // namespace llama
