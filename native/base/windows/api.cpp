#include "base/windows/api.h"

#include <fcntl.h>

#include "base/error.h"

namespace llama::windows {
namespace {

// The standard library's has its messages in the user's code page.
class Category final : public std::error_category {
public:
    const char* name() const noexcept override { return "windows"; }

    std::string message(int code) const override {
        constexpr DWORD flags =
            FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
        wchar_t words[512];
        const std::string text =
            narrow({words, FormatMessageW(flags, nullptr, code, 0, words, std::size(words), nullptr)});
        return concat(text.substr(0, text.find_last_not_of(". \r\n") + 1), " (error ", code, ")");
    }
};

} // namespace

std::wstring widen(std::string_view text) {
    if (text.empty()) return {};
    std::wstring wide(text.size(), 0);
    wide.resize(MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text.data(), text.size(), wide.data(), wide.size()));
    if (wide.empty()) fail(Status::invalid_argument, "a path is not UTF-8");
    return wide;
}

std::string narrow(std::wstring_view text) {
    std::string bytes(3 * text.size(), 0);
    bytes.resize(
        WideCharToMultiByte(CP_UTF8, 0, text.data(), text.size(), bytes.data(), bytes.size(), nullptr, nullptr));
    return bytes;
}

std::wstring full_path(const std::wstring& path) {
    std::wstring full(GetFullPathNameW(path.c_str(), 0, nullptr, nullptr), 0);
    full.resize(GetFullPathNameW(path.c_str(), full.size(), full.data(), nullptr));
    if (full.empty()) return path;
    if (full.size() < MAX_PATH || full.starts_with(LR"(\\?\)") || full.starts_with(LR"(\\.\)")) return full;
    return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

std::error_code last_error() {
    const DWORD code = GetLastError(); // First, since making the category clears it.
    static const Category category;
    switch (code) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_NAME: return std::make_error_code(std::errc::no_such_file_or_directory);
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_COMMITMENT_LIMIT: return std::make_error_code(std::errc::not_enough_memory);
    case ERROR_TOO_MANY_OPEN_FILES: return std::make_error_code(std::errc::too_many_files_open);
    default: return {static_cast<int>(code), category};
    }
}

int open_file(const std::wstring& path, DWORD access, DWORD disposition) {
    // As on other systems, a file may be renamed while it is open, and a folder opens like a file.
    constexpr DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    const HANDLE file = CreateFileW(full_path(path).c_str(), access, sharing, nullptr, disposition,
                                    FILE_FLAG_BACKUP_SEMANTICS, nullptr);
    if (file == INVALID_HANDLE_VALUE) return -1;
    const int descriptor = _open_osfhandle(reinterpret_cast<intptr_t>(file), _O_NOINHERIT);
    if (descriptor < 0) {
        CloseHandle(file);
        SetLastError(ERROR_TOO_MANY_OPEN_FILES);
    }
    return descriptor;
}

} // namespace llama::windows
