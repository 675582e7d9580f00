#pragma once

#include <string>

namespace llama {

// Whether the whole text matches a pattern of the shell's: `*`, `?`, `[...]` and `\`. A slash is like any character.
bool matches_glob(const std::string& pattern, const std::string& text);

} // namespace llama
