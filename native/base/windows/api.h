// The system's header, and what its calls need around them. Its macros take common names, so only the files in
// windows/ folders include this, and they come last in their layers.
#pragma once

#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <io.h>
#include <windows.h>

#include <string>
#include <string_view>
#include <system_error>

namespace llama::windows {

// Throws unless the text is UTF-8.
std::wstring widen(std::string_view text);
std::string narrow(std::wstring_view text);

// Absolute, and in the form that may be longer than MAX_PATH if it has to be.
std::wstring full_path(const std::wstring& path);

// The thread's last. Those that POSIX also has come as its codes.
std::error_code last_error();

// CreateFile, for a descriptor of the C library. It is -1 after a failure, whose cause is in last_error().
int open_file(const std::wstring& path, DWORD access, DWORD disposition);
inline HANDLE handle_of(int descriptor) { return reinterpret_cast<HANDLE>(_get_osfhandle(descriptor)); }

} // namespace llama::windows
