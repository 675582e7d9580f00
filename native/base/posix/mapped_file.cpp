#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace llama {
namespace {

[[noreturn]] void fail_with_errno(const char* action, const std::string& path) {
    const int code = errno;
    const Status status = code == ENOENT ? Status::not_found : code == ENOMEM ? Status::out_of_memory : Status::io;
    fail(status, "cannot ", action, " '", path, "': ", std::generic_category().message(code));
}

int64_t modification_time(const struct stat& info) {
#ifdef __APPLE__
    const timespec time = info.st_mtimespec;
#else
    const timespec time = info.st_mtim;
#endif
    return time.tv_sec * 1'000'000 + time.tv_nsec / 1000;
}

} // namespace

MappedFile::Descriptor::~Descriptor() {
    if (value >= 0) close(value);
}

// O_NONBLOCK: opening a pipe would otherwise wait for a writer.
MappedFile::MappedFile(const std::string& path)
    : path_(path), file_{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)} {
    struct stat info;
    if (file_.value < 0 || fstat(file_.value, &info) != 0) fail_with_errno("open", path);
    modified_ = modification_time(info);
    if (!S_ISREG(info.st_mode)) {
        fail(Status::io, "'", path, "' is ", S_ISDIR(info.st_mode) ? "a folder, not a file" : "not a regular file");
    }
    if (info.st_size == 0) return;

    const auto size = static_cast<size_t>(info.st_size);
    const void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file_.value, 0);
    if (start == MAP_FAILED) fail_with_errno("map", path);
    bytes_ = {static_cast<const std::byte*>(start), size};
}

MappedFile::~MappedFile() {
    if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::require_unchanged() const {
    struct stat info;
    if (fstat(file_.value, &info) != 0) fail_with_errno("read", path_);
    if (static_cast<size_t>(info.st_size) != bytes_.size() || modification_time(info) != modified_) {
        fail(Status::io, "'", path_, "' has changed on disk since it was opened; load it again");
    }
}

void MappedFile::release(std::span<const std::byte> part) const {
    if (part.empty()) return;
    // Reading one page maps its neighbours too, up to a huge page's worth, so the range is widened to match.
    constexpr size_t granule = size_t{2} << 20;
    const auto offset = static_cast<size_t>(part.data() - bytes_.data());
    const size_t begin = offset / granule * granule;
    const size_t end = std::min(offset + part.size(), bytes_.size());
    madvise(const_cast<std::byte*>(bytes_.data()) + begin, end - begin, MADV_DONTNEED);
}

} // namespace llama
