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

    // The text is not empty.
    template <class Visit>
    void for_each_word(std::string_view text, Visit&& visit) const {
        size_t begin = 0;
        for_each_place(text, ' ', [&](size_t at) {
            if (at == 0 || joins_space_[static_cast<uint8_t>(text[at - 1])]) return;
            visit(std::string_view(&text[begin], at - begin));
            begin = at;
        });
        visit(text.substr(begin));
    }

private:
    std::array<bool, 256> joins_space_{};
};

} // namespace llama::text
