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

struct Descriptor {
    int value;
    ~Descriptor() {
        if (value >= 0) close(value);
    }
};

} // namespace

MappedFile::MappedFile(const std::string& path) {
    // O_NONBLOCK: opening a pipe would otherwise wait for a writer.
    const Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    struct stat info;
    if (file.value < 0 || fstat(file.value, &info) != 0) fail_with_errno("open", path);
    if (!S_ISREG(info.st_mode)) {
        fail(Status::io, "'", path, "' is ", S_ISDIR(info.st_mode) ? "a folder, not a file" : "not a regular file");
    }
    if (info.st_size == 0) return;

    const auto size = static_cast<size_t>(info.st_size);
    const void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.value, 0);
    if (start == MAP_FAILED) fail_with_errno("map", path);
    bytes_ = {static_cast<const std::byte*>(start), size};
}

MappedFile::~MappedFile() {
    if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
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
