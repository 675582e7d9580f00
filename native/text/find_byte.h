#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace llama::text {

// The first place from `at` where test(byte, next byte) holds, or the end of the text. Zero follows the last byte.
// The test is also run on vectors of bytes, so it may use only comparisons and bitwise operators.
template <class Test>
size_t find_byte(std::string_view text, size_t at, Test test) {
    static_assert(std::endian::native == std::endian::little);
    using Bytes = uint8_t __attribute__((vector_size(16)));
    for (; at + sizeof(Bytes) < text.size(); at += sizeof(Bytes)) {
        Bytes bytes, next;
        std::memcpy(&bytes, &text[at], sizeof bytes);
        std::memcpy(&next, &text[at + 1], sizeof next);
        const auto hits = test(bytes, next);
        uint64_t halves[2];
        std::memcpy(halves, &hits, sizeof halves);
        if (halves[0] | halves[1]) {
            return at + (halves[0] ? std::countr_zero(halves[0]) : 64 + std::countr_zero(halves[1])) / 8;
        }
    }
    const auto byte_at = [text](size_t i) -> uint8_t { return i < text.size() ? text[i] : 0; };
    while (at < text.size() && !test(byte_at(at), byte_at(at + 1))) ++at;
    return std::min(at, text.size());
}

// Calls visit(place) wherever the text has a byte. It suits a common byte, whose places it lists without branching.
template <class Visit>
void for_each_place(std::string_view text, char byte, Visit visit) {
    uint8_t places[256];
    for (size_t block = 0; block < text.size(); block += sizeof places) {
        const size_t size = std::min(text.size() - block, sizeof places);
        size_t count = 0;
        for (size_t at = 0; at < size; ++at) {
            places[count] = static_cast<uint8_t>(at);
            count += text[block + at] == byte;
        }
        for (size_t i = 0; i < count; ++i) visit(block + places[i]);
    }
}

} // namespace llama::text
