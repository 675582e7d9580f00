#include "gguf/staged_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace llama::gguf {
namespace {

namespace fs = std::filesystem;

// A file with no name, which vanishes even if the process is killed. -1 where the system has no such thing.
int open_unnamed([[maybe_unused]] const fs::path& folder) {
#ifdef O_TMPFILE
    if (access("/proc/self/fd", X_OK) == 0) return open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
#endif
    return -1;
}

bool give_name(int descriptor, const fs::path& name) {
    const std::string link = concat("/proc/self/fd/", descriptor);
    return linkat(AT_FDCWD, link.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

} // namespace

StagedFile::StagedFile(std::string path) : path_(std::move(path)) {
    std::error_code error;
    // Renaming over a device or a pipe would replace it.
    if (const auto status = fs::status(path_, error); fs::exists(status) && !fs::is_regular_file(status)) {
        fail(Status::io, "cannot write '", path_, "': it is ",
             fs::is_directory(status) ? "a folder" : "not a regular file");
    }
    target_ = fs::absolute(path_, error);
    if (!error) target_ = fs::weakly_canonical(target_, error);
    if (error) abandon(error.value());

    std::random_device random;
    temporary_ = target_.parent_path() / concat("llama-", random(), "-", random(), ".partial");
    descriptor_ = open_unnamed(target_.parent_path());
    if (descriptor_ >= 0) return;
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor_ < 0) abandon(errno);
    named_ = true;
}

void StagedFile::append(std::span<const std::byte> bytes) {
    constexpr size_t most_at_once = size_t{1} << 30; // some systems refuse writes of 2 GiB
    require_open();
    while (!bytes.empty()) {
        const ssize_t written = write(descriptor_, bytes.data(), std::min(bytes.size(), most_at_once));
        if (written < 0 && errno == EINTR) continue;
        if (written <= 0) abandon(written < 0 ? errno : ENOSPC);
        bytes = bytes.subspan(static_cast<size_t>(written));
    }
}

void StagedFile::flush() {
    require_open();
    if (fsync(descriptor_) != 0 && errno != EINVAL) abandon(errno);
}

void StagedFile::commit() {
    flush(); // or a power cut could leave the name on a file whose data never reached the disk
    if (!named_ && !give_name(descriptor_, temporary_)) abandon(errno);
    named_ = true;
    if (close(std::exchange(descriptor_, -1)) != 0) abandon(errno);
    if (std::rename(temporary_.c_str(), target_.c_str()) != 0) abandon(errno);
    named_ = false;
}

void StagedFile::require_open() const {
    if (descriptor_ < 0) fail(Status::invalid_argument, "writing '", path_, "' has already finished or failed");
}

void StagedFile::abandon(int error_code) {
    discard();
    fail(Status::io, "cannot write '", path_, "': ", std::generic_category().message(error_code));
}

void StagedFile::discard() noexcept {
    if (descriptor_ >= 0) close(std::exchange(descriptor_, -1));
    if (std::exchange(named_, false)) unlink(temporary_.c_str());
}

} // namespace llama::gguf
