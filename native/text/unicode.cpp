#include "text/unicode.h"

#include <algorithm>
#include <iterator>

namespace llama::text {
namespace {

// The first code point of each run of one class, with the class's bit number as one more hex digit.
constexpr uint32_t runs[] = {
#include "text/unicode_table.inc"
};

constexpr CharClass classify(char32_t code) {
    const uint32_t run = *(std::upper_bound(std::begin(runs), std::end(runs), uint32_t{code} << 4 | 0xF) - 1);
    return static_cast<CharClass>(1 << (run & 0xF));
}

} // namespace

constinit const std::array<CharClass, 128> ascii_classes = [] {
    std::array<CharClass, 128> classes{};
    for (char32_t code = 0; code < classes.size(); ++code) classes[code] = classify(code);
    return classes;
}();

Char multibyte_char_at(std::string_view text, size_t at) {
    constexpr Char stray_byte{Char::invalid, other, 1};
    constexpr char32_t smallest_of_size[] = {0, 0, 0x80, 0x800, 0x10000};

    const auto lead = static_cast<uint8_t>(text[at]);
    const uint8_t size = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
    if (lead < 0xC0 || lead > 0xF4 || size > text.size() - at) return stray_byte;

    char32_t code = lead & (0x7F >> size);
    for (const char byte : text.substr(at + 1, size - 1)) {
        if ((byte & 0xC0) != 0x80) return stray_byte;
        code = code << 6 | (byte & 0x3F);
    }
    const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    if (code < smallest_of_size[size] || code > 0x10FFFF || surrogate) return stray_byte;
    return {code, classify(code), size};
}

size_t trailing_space(std::string_view text) {
    size_t begin = 0;
    for (size_t at = 0; at < text.size();) {
        const Char c = char_at(text, at);
        at += c.size;
        if (!c.is(space)) begin = at;
    }
    return begin;
}

} // namespace llama::text
