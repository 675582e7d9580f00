#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace llama::text {

// Groups of general categories. A character is in exactly one, and a union of them is a set to test against.
enum CharClass : uint16_t {
    other = 1 << 0,       // controls, unassigned code points and invalid bytes
    upper = 1 << 1,       // Lu, Lt
    lower = 1 << 2,       // Ll
    caseless = 1 << 3,    // Lm, Lo
    mark = 1 << 4,        // M
    number = 1 << 5,      // N
    punctuation = 1 << 6, // P
    symbol = 1 << 7,      // S
    space = 1 << 8,       // the White_Space property
    letter = upper | lower | caseless,
};

struct Char {
    static constexpr char32_t invalid = 0x110000;

    char32_t code = invalid;
    uint16_t char_class = 0;
    uint8_t size = 0; // in bytes

    bool is(unsigned classes) const { return (char_class & classes) != 0; }
};

// [\p{P}$+<=>^`|~]
inline bool is_any_punctuation(Char c) { return c.is(punctuation) || (c.code < 0x80 && c.is(symbol)); }

extern const std::array<CharClass, 128> ascii_classes;
Char multibyte_char_at(std::string_view text, size_t at);

// The character that starts at a byte offset. A byte that starts no valid UTF-8 sequence is a character of its own,
// and the end of the text is one of no size and no class.
inline Char char_at(std::string_view text, size_t at) {
    if (at >= text.size()) return {};
    const auto byte = static_cast<uint8_t>(text[at]);
    return byte < 0x80 ? Char{byte, ascii_classes[byte], 1} : multibyte_char_at(text, at);
}

// The end of the run of characters, from `at`, that pass a test.
template <class Test>
size_t skip_while(std::string_view text, size_t at, Test test) {
    for (Char c = char_at(text, at); c.size && test(c); c = char_at(text, at)) at += c.size;
    return at;
}

inline size_t skip(std::string_view text, size_t at, unsigned classes) {
    return skip_while(text, at, [classes](Char c) { return c.is(classes); });
}

// Where the white space that ends the text begins.
size_t trailing_space(std::string_view text);

void append_utf8(char32_t code, std::string& out);

} // namespace llama::text
