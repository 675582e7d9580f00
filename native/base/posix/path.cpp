#include "base/path.h"

#include <cstdlib>

namespace llama {

std::filesystem::path path_of(const std::string& text) { return text; }

std::string text_of(const std::filesystem::path& path) { return path.native(); }

std::filesystem::path path_in_environment(const char* variable) {
    const char* const value = std::getenv(variable);
    return value ? value : "";
}

} // namespace llama
