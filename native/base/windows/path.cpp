#include "base/path.h"

#include <cstdlib>

#include "base/windows/api.h"

namespace llama {

std::filesystem::path path_of(const std::string& text) { return windows::widen(text); }

std::string text_of(const std::filesystem::path& path) { return windows::narrow(path.native()); }

std::filesystem::path path_in_environment(const char* variable) {
    const wchar_t* const value = _wgetenv(windows::widen(variable).c_str());
    return value ? value : L"";
}

} // namespace llama
