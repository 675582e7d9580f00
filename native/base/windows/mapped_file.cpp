#include "base/mapped_file.h"

#include "base/error.h"
#include "base/windows/api.h"

namespace llama {
namespace {

[[noreturn]] void fail_with(std::error_code error, const char* action, const std::string& path) {
    const Status status = error == std::errc::no_such_file_or_directory ? Status::not_found
                          : error == std::errc::not_enough_memory       ? Status::out_of_memory
                                                                        : Status::io;
    fail(status, "cannot ", action, " '", path, "': ", error.message());
}

int open_to_read(const std::string& path) {
    const std::wstring name = windows::widen(path);
    const int descriptor = windows::open_file(name, GENERIC_READ, OPEN_EXISTING);
    if (descriptor < 0) fail_with(windows::last_error(), "open", path);
    return descriptor;
}

struct FileFacts {
    size_t size;
    int64_t modified;
    bool is_folder;
};

FileFacts facts_of(HANDLE file, const std::string& path) {
    BY_HANDLE_FILE_INFORMATION info;
    if (!GetFileInformationByHandle(file, &info)) fail_with(windows::last_error(), "read", path);
    return {size_t{info.nFileSizeHigh} << 32 | info.nFileSizeLow,
            int64_t{info.ftLastWriteTime.dwHighDateTime} << 32 | info.ftLastWriteTime.dwLowDateTime,
            (info.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0};
}

} // namespace

MappedFile::Descriptor::~Descriptor() { _close(value); }

MappedFile::MappedFile(const std::string& path) : path_(path), file_{open_to_read(path)} {
    const HANDLE file = windows::handle_of(file_.value);
    if (GetFileType(file) != FILE_TYPE_DISK) fail(Status::io, "'", path, "' is not a regular file");
    const FileFacts facts = facts_of(file, path);
    if (facts.is_folder) fail(Status::io, "'", path, "' is a folder, not a file");
    modified_ = facts.modified;
    if (facts.size == 0) return;

    const HANDLE mapping = CreateFileMappingW(file, nullptr, PAGE_READONLY, 0, 0, nullptr);
    if (!mapping) fail_with(windows::last_error(), "map", path);
    const void* const start = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, facts.size);
    const std::error_code error = windows::last_error();
    CloseHandle(mapping); // The view keeps it.
    if (!start) fail_with(error, "map", path);
    bytes_ = {static_cast<const std::byte*>(start), facts.size};
}

MappedFile::~MappedFile() {
    if (!bytes_.empty()) UnmapViewOfFile(bytes_.data());
}

void MappedFile::require_unchanged() const {
    const FileFacts facts = facts_of(windows::handle_of(file_.value), path_);
    if (facts.size != bytes_.size() || facts.modified != modified_) {
        fail(Status::io, "'", path_, "' has changed on disk since it was opened; load it again");
    }
}

void MappedFile::release(std::span<const std::byte> part) const {
    // Unlocking pages that are not locked takes them out of the working set.
    if (!part.empty()) VirtualUnlock(const_cast<std::byte*>(part.data()), part.size());
}

} // namespace llama
