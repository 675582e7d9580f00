#include "base/module.h"

#include "base/windows/api.h"

namespace llama {

OpenedModule open_module(const std::string& name) {
    const bool is_bare = name.find_first_of("/\\") == std::string::npos;
    const std::wstring wide = is_bare ? windows::widen(name) : windows::full_path(windows::widen(name));
    // The default folders leave out the current one, which may hold anybody's files. A failure must show no dialog.
    DWORD mode;
    SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);
    const HMODULE module = LoadLibraryExW(wide.c_str(), nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    const std::error_code error = windows::last_error();
    SetThreadErrorMode(mode, nullptr);
    return {module, module ? "" : error.message()};
}

void* find_symbol(void* module, const char* name) {
    return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(module), name));
}

std::string own_module_path() {
    constexpr DWORD flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    HMODULE module;
    if (!GetModuleHandleExW(flags, reinterpret_cast<const wchar_t*>(&own_module_path), &module)) return "";
    std::wstring path(UNICODE_STRING_MAX_CHARS, 0);
    path.resize(GetModuleFileNameW(module, path.data(), path.size()));
    return windows::narrow(path);
}

} // namespace llama
