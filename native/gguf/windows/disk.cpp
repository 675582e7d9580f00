#include "gguf/disk.h"

#include <algorithm>

#include "base/windows/api.h"

namespace llama::gguf::disk {

using windows::full_path;
using windows::handle_of;

Path resolve(const Path& path, std::error_code& error) {
    if (path.empty()) error = std::make_error_code(std::errc::invalid_argument);
    return full_path(path);
}

const char* obstacle_at(const Path& target) {
    if (target.native().starts_with(LR"(\\.\)")) return "not a regular file"; // NUL, CON, a pipe
    const DWORD attributes = GetFileAttributesW(target.c_str());
    if (attributes == INVALID_FILE_ATTRIBUTES) return nullptr;
    if (attributes & FILE_ATTRIBUTE_DIRECTORY) return "a folder";
    if (attributes & FILE_ATTRIBUTE_READONLY) return "read-only";
    // An open file cannot be replaced, which is better learnt before the writing than after it.
    const HANDLE alone =
        CreateFileW(target.c_str(), DELETE, 0, nullptr, OPEN_EXISTING, FILE_FLAG_OPEN_REPARSE_POINT, nullptr);
    if (alone == INVALID_HANDLE_VALUE) return GetLastError() == ERROR_SHARING_VIOLATION ? "in use" : nullptr;
    CloseHandle(alone);
    return nullptr;
}

std::error_code last_error() { return windows::last_error(); }

// It takes its permissions from the folder.
Created create(const Path& temporary, const Path&) {
    return {windows::open_file(temporary, GENERIC_WRITE, CREATE_NEW), true};
}

bool give_name(int, const Path&) { return true; }

bool write(int descriptor, std::span<const std::byte> bytes) {
    for (DWORD written; !bytes.empty(); bytes = bytes.subspan(written)) {
        const auto size = static_cast<DWORD>(std::min(bytes.size(), most_at_once));
        if (!WriteFile(handle_of(descriptor), bytes.data(), size, &written, nullptr)) return false;
    }
    return true;
}

bool flush(int descriptor) { return FlushFileBuffers(handle_of(descriptor)); }

bool close(int descriptor) { return _close(descriptor) == 0; }

bool replace(const Path& temporary, const Path& target) {
    return MoveFileExW(full_path(temporary).c_str(), target.c_str(),
                       MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH);
}

bool erase(const Path& path) {
    return DeleteFileW(full_path(path).c_str()) || last_error() == std::errc::no_such_file_or_directory;
}

} // namespace llama::gguf::disk
