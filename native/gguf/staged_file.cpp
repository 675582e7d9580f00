#include "gguf/staged_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "gguf/split.h"

namespace llama::gguf {
namespace {

namespace fs = std::filesystem;

// A file with no name, which vanishes even if the process is killed. -1 where the system has no such thing.
int open_unnamed([[maybe_unused]] const fs::path& folder, [[maybe_unused]] mode_t mode) {
#ifdef O_TMPFILE
    if (access("/proc/self/fd", X_OK) == 0) return open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
#endif
    return -1;
}

bool give_name(int descriptor, const fs::path& name) {
    const std::string link = concat("/proc/self/fd/", descriptor);
    return linkat(AT_FDCWD, link.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

// Throws if what has this name must not be replaced.
void require_replaceable(const fs::path& target, const std::string& path) {
    const auto refuse = [&](const char* what) { fail(Status::io, "cannot write '", path, "': it is ", what); };
    std::error_code absent;
    const fs::file_status status = fs::status(target, absent);
    const bool is_link = fs::is_symlink(target, absent);
    if (fs::is_directory(status)) refuse("a folder");
    // Renaming over a device or a pipe would replace it. So it would /dev/stdout, which may lead to a regular file.
    if ((fs::exists(status) && !fs::is_regular_file(status)) || (is_link && target.parent_path() == "/dev")) {
        refuse("not a regular file");
    }
    if (!fs::exists(status) || is_link) return;
    const bool marked = (status.permissions() & fs::perms{0222}) == fs::perms::none; // root passes the other test
    if (marked || access(target.c_str(), W_OK) != 0) refuse("read-only");
}

} // namespace

StagedFile::StagedFile(std::string path) : path_(std::move(path)) {
    std::error_code error;
    target_ = fs::absolute(path_, error);
    if (!error) target_ = fs::weakly_canonical(target_.parent_path(), error) / target_.filename();
    if (error) abandon(error.value());
    require_replaceable(target_, path_);
    struct stat old;
    const bool replaces = stat(target_.c_str(), &old) == 0;
    const mode_t mode = replaces ? (old.st_mode & 0777) | S_IWUSR : 0666;

    std::random_device random;
    temporary_ = target_.parent_path() / concat("llama-", random(), "-", random(), ".partial");
    descriptor_ = open_unnamed(target_.parent_path(), mode);
    if (descriptor_ < 0) {
        descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (descriptor_ < 0) abandon(errno);
        named_ = true;
    }
    if (replaces) fchmod(descriptor_, mode); // undoes the umask, where the file system has modes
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

void StagedFile::commit(std::span<StagedFile* const> files) {
    size_t unpublished = files.size();
    try {
        // Without the flush, a power cut could leave a name on a file whose data never reached the disk.
        for (StagedFile* file : files) file->flush();
        for (StagedFile* file : files) file->seal();
        if (files.size() > 1 && unlink(files[0]->target_.c_str()) != 0 && errno != ENOENT) files[0]->abandon(errno);
        for (; unpublished > 0; --unpublished) files[unpublished - 1]->publish();
    } catch (...) {
        for (StagedFile* file : files.subspan(unpublished)) unlink(file->target_.c_str());
        for (StagedFile* file : files) file->discard();
        throw;
    }
}

void StagedFile::seal() {
    require_open();
    if (!named_ && !give_name(descriptor_, temporary_)) abandon(errno);
    named_ = true;
    if (close(std::exchange(descriptor_, -1)) != 0) abandon(errno);
}

void StagedFile::publish() {
    if (std::rename(temporary_.c_str(), target_.c_str()) != 0) abandon(errno);
    named_ = false;
}

void StagedFile::require_open() const {
    if (descriptor_ < 0) fail(Status::invalid_argument, "writing '", path_, "' has already finished or failed");
}

void StagedFile::abandon(int error_code) {
    discard();
    fail(Status::io, "cannot write '", path_, "': ", std::generic_category().message(error_code),
         error_code == EMFILE ? open_file_advice : "");
}

void StagedFile::discard() noexcept {
    if (descriptor_ >= 0) close(std::exchange(descriptor_, -1));
    if (std::exchange(named_, false)) unlink(temporary_.c_str());
}

} // namespace llama::gguf
