#include "text/unicode.h"

#include <algorithm>
#include <iterator>

namespace llama::text {
namespace {

// The first code point of each run of one class, with the class's bit number as one more hex digit.
constexpr uint32_t class_runs[] = {
#include "text/unicode_table.inc"
};

constexpr CharClass classify(char32_t code) {
    const uint32_t run =
        *(std::upper_bound(std::begin(class_runs), std::end(class_runs), uint32_t{code} << 4 | 0xF) - 1);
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
    size_t begin = text.size();
    for (size_t at = begin; at-- > 0;) {
        if ((text[at] & 0xC0) == 0x80) continue;
        if (const Char c = char_at(text, at); !c.is(space) || at + c.size != begin) break;
        begin = at;
    }
    return begin;
}

void append_utf8(char32_t code, std::string& out) {
    constexpr uint8_t leads[] = {0, 0xC0, 0xE0, 0xF0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    out += static_cast<char>(leads[more] | code >> 6 * more);
    while (more--) out += static_cast<char>(0x80 | (code >> 6 * more & 0x3F));
}

} // namespace llama::text
