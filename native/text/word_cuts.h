#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "text/find_byte.h"

namespace llama::text {

// For schemes that have no words of their own. Cutting before the spaces that no token could reach across changes
// nothing, and lets words be remembered.
class WordCuts {
public:
    // Some token has this byte just before a space.
    void forbid_after(char byte) { joins_space_[static_cast<uint8_t>(byte)] = true; }
    void forbid_all() { joins_space_.fill(true); }

    size_t word_end(std::string_view text, size_t begin) const {
        size_t at = begin;
        do {
            at = find_byte(text, at + 1, [](auto byte, auto) { return byte == ' '; });
        } while (at < text.size() && joins_space_[static_cast<uint8_t>(text[at - 1])]);
        return at;
    }

private:
    std::array<bool, 256> joins_space_{};
};

} // namespace llama::text
