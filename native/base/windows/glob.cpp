#include "base/glob.h"

#include <cwctype>
#include <optional>
#include <string_view>

namespace llama {
namespace {

bool skip(std::string_view& pattern, std::string_view start) {
    const bool found = pattern.starts_with(start);
    if (found) pattern.remove_prefix(start.size());
    return found;
}

unsigned char take_literal(std::string_view& pattern) {
    if (pattern.size() > 1) skip(pattern, "\\");
    const char literal = pattern.front();
    pattern.remove_prefix(1);
    return literal;
}

// Takes what follows a `[`, and tells whether it allows the byte. Empty if the set never closes.
std::optional<bool> take_set(std::string_view& pattern, unsigned char byte) {
    const bool inverted = skip(pattern, "!") || skip(pattern, "^");
    for (bool found = false; !pattern.empty();) {
        if (const size_t end = pattern.find(":]", 2); pattern.starts_with("[:") && end != pattern.npos) {
            found |= std::iswctype(byte, std::wctype(std::string(pattern.substr(2, end - 2)).c_str())) != 0;
            pattern.remove_prefix(end + 2);
        } else {
            const unsigned char first = take_literal(pattern);
            const bool is_range = pattern.size() > 1 && pattern[1] != ']' && skip(pattern, "-");
            const unsigned char last = is_range ? take_literal(pattern) : first;
            found |= first <= byte && byte <= last;
        }
        if (skip(pattern, "]")) return found != inverted;
    }
    return std::nullopt;
}

// Takes what stands for one byte, and tells whether it allows this one.
bool take_one(std::string_view& pattern, unsigned char byte) {
    if (pattern.empty() || pattern == "\\") return false;
    if (skip(pattern, "?")) return true;
    if (std::string_view rest = pattern; skip(rest, "[")) {
        if (const std::optional<bool> allowed = take_set(rest, byte)) {
            pattern = rest;
            return *allowed;
        }
    }
    return take_literal(pattern) == byte;
}

} // namespace

bool matches_glob(const std::string& pattern, const std::string& text) {
    // After a mismatch, only the latest star needs to take another byte.
    std::optional<std::string_view> after_star;
    size_t star_end = 0;
    std::string_view rest = pattern;
    for (size_t at = 0; at < text.size();) {
        if (skip(rest, "*")) {
            after_star = rest;
            star_end = at;
        } else if (take_one(rest, text[at])) {
            ++at;
        } else if (after_star) {
            rest = *after_star;
            at = ++star_end;
        } else {
            return false;
        }
    }
    return rest.find_first_not_of('*') == rest.npos;
}

} // namespace llama
