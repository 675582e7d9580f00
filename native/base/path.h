// Paths arrive as UTF-8, which is not how Windows reads a narrow string. Nothing else may convert them.
#pragma once

#include <filesystem>
#include <string>

namespace llama {

std::filesystem::path path_of(const std::string& text);
std::string text_of(const std::filesystem::path& path);

// Empty if the variable is not set.
std::filesystem::path path_in_environment(const char* variable);

} // namespace llama
