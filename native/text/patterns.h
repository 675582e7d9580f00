// The pieces that pre-tokenizers are made of. Each does the work of the regular expression above it: it returns
// the end of the match that starts at `at`, or `at` if there is none. One that reads far ahead either takes what it
// read or leaves it to the next match, so a whole text is scanned in linear time.
#pragma once

#include <string_view>

#include "text/find_byte.h"
#include "text/unicode.h"

namespace llama::text::patterns {

using Pattern = size_t (*)(std::string_view text, size_t at);
using CharTest = bool (*)(Char);

template <unsigned Classes>
bool is(Char c) {
    return c.is(Classes);
}

inline bool is_blank(Char c) { return c.code == ' '; }
inline bool is_newline(Char c) { return c.code == '\r' || c.code == '\n'; }
inline bool is_newline_or_slash(Char c) { return is_newline(c) || c.code == '/'; }
inline bool is_digit(Char c) { return c.code >= '0' && c.code <= '9'; }
// [^\s\p{L}\p{N}]
inline bool is_sign(Char c) { return c.is(other | mark | punctuation | symbol); }
// [^\r\n\p{L}\p{N}]
inline bool may_lead_word(Char c) { return !c.is(letter | number) && !is_newline(c); }

// A|B|...
template <Pattern... Choices>
size_t first_of(std::string_view text, size_t at) {
    size_t end = at;
    static_cast<void>((((end = Choices(text, at)) != at) || ...));
    return end;
}

// [Test]+
template <CharTest Test>
size_t run(std::string_view text, size_t at) {
    return skip_while(text, at, Test);
}

// [Classes]+, where they include all letters. Those of ASCII are passed many at a time.
template <unsigned Classes>
size_t letter_run(std::string_view text, size_t at) {
    at = find_byte(text, at, [](auto byte, auto) { return ((byte | 0x20) < 'a') | ((byte | 0x20) > 'z'); });
    return skip(text, at, Classes);
}

// [Test]{Least,Most}
template <CharTest Test, int Least, int Most = Least>
size_t repeat(std::string_view text, size_t at) {
    int count = 0;
    const size_t end = skip_while(text, at, [&count](Char c) { return count < Most && Test(c) && ++count; });
    return count >= Least ? end : at;
}

// [Lead]?Body
template <CharTest Lead, Pattern Body>
size_t led_by(std::string_view text, size_t at) {
    if (const Char c = char_at(text, at); Lead(c)) {
        if (const size_t end = Body(text, at + c.size); end != at + c.size) return end;
    }
    return Body(text, at);
}

// Body(?:Tail)?
template <Pattern Body, Pattern Tail>
size_t trailed_by(std::string_view text, size_t at) {
    const size_t end = Body(text, at);
    return end == at ? at : Tail(text, end);
}

// (?:First)(?:Second)
template <Pattern First, Pattern Second>
size_t followed_by(std::string_view text, size_t at) {
    const size_t middle = First(text, at), end = middle == at ? at : Second(text, middle);
    return end == middle ? at : end;
}

enum class Case { exact, any };

// 's|'t|'re|'ve|'m|'ll|'d
template <Case Match>
size_t contraction(std::string_view text, size_t at) {
    if (at >= text.size() || text[at] != '\'') return at;
    const auto folded = [](Char c) -> char32_t {
        if (Match == Case::exact) return c.code;
        if (c.code == U'\u017F') return 's'; // the long s
        return c.code >= 'A' && c.code <= 'Z' ? c.code - 'A' + 'a' : c.code;
    };
    const Char first = char_at(text, at + 1);
    const size_t end = at + 1 + first.size;
    const char32_t a = folded(first), b = folded(char_at(text, end));
    if (a == 's' || a == 't' || a == 'm' || a == 'd') return end;
    return ((a == 'r' || a == 'v') && b == 'e') || (a == 'l' && b == 'l') ? end + 1 : at;
}

// \s+(?!\S)|\s+, which leaves the last of several spaces to lead the next word.
inline size_t spaces(std::string_view text, size_t at) {
    size_t last = 0;
    const size_t end = skip_while(text, at, [&last](Char c) { return c.is(space) && (last = c.size); });
    return end == text.size() || end - last == at ? end : end - last;
}

// \s*[\r\n]+
inline size_t line_ends(std::string_view text, size_t at) {
    const size_t last = text.substr(at, skip(text, at, space) - at).find_last_of("\r\n");
    return last == std::string_view::npos ? at : at + last + 1;
}

// In words that are cut where their case changes, marks and caseless letters count as either case.
constexpr unsigned either_case = caseless | mark;

// [\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+
inline size_t capitals_then_lower(std::string_view text, size_t at) {
    size_t fallback = at;
    Char c = char_at(text, at);
    for (; c.is(upper | either_case); c = char_at(text, at)) {
        at += c.size;
        if (c.is(either_case)) fallback = at;
    }
    return c.is(lower) ? skip(text, at, lower | either_case) : fallback;
}

} // namespace llama::text::patterns
