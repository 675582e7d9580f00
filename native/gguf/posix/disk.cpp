#include "gguf/disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "base/concat.h"

namespace llama::gguf::disk {
namespace {

namespace fs = std::filesystem;

// -1 where the system has no such thing.
int open_unnamed([[maybe_unused]] const Path& folder, [[maybe_unused]] mode_t mode) {
#ifdef O_TMPFILE
    if (access("/proc/self/fd", X_OK) == 0) return open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
#endif
    return -1;
}

} // namespace

Path resolve(const Path& path, std::error_code& error) {
    const Path absolute = fs::absolute(path, error);
    return error ? absolute : fs::weakly_canonical(absolute.parent_path(), error) / absolute.filename();
}

const char* obstacle_at(const Path& target) {
    std::error_code absent;
    const fs::file_status status = fs::status(target, absent);
    const bool is_link = fs::is_symlink(target, absent);
    if (fs::is_directory(status)) return "a folder";
    // Renaming over a device or a pipe would replace it. So it would /dev/stdout, which may lead to a regular file.
    if ((fs::exists(status) && !fs::is_regular_file(status)) || (is_link && target.parent_path() == "/dev")) {
        return "not a regular file";
    }
    if (!fs::exists(status) || is_link) return nullptr;
    const bool marked = (status.permissions() & fs::perms{0222}) == fs::perms::none; // root passes the other test
    return marked || access(target.c_str(), W_OK) != 0 ? "read-only" : nullptr;
}

std::error_code last_error() { return {errno, std::generic_category()}; }

Created create(const Path& temporary, const Path& target) {
    struct stat old;
    const bool replaces = stat(target.c_str(), &old) == 0;
    const mode_t mode = replaces ? (old.st_mode & 0777) | S_IWUSR : 0666;
    Created file{open_unnamed(target.parent_path(), mode), false};
    if (file.descriptor < 0) file = {open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode), true};
    // This undoes the umask, where the file system has modes.
    if (replaces && file.descriptor >= 0) fchmod(file.descriptor, mode);
    return file;
}

bool give_name(int descriptor, const Path& temporary) {
    const std::string link = concat("/proc/self/fd/", descriptor);
    return linkat(AT_FDCWD, link.c_str(), AT_FDCWD, temporary.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

bool write(int descriptor, std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
        const ssize_t written = ::write(descriptor, bytes.data(), std::min(bytes.size(), most_at_once));
        if (written < 0 && errno == EINTR) continue;
        if (written == 0) errno = ENOSPC;
        if (written <= 0) return false;
        bytes = bytes.subspan(static_cast<size_t>(written));
    }
    return true;
}

bool flush(int descriptor) { return fsync(descriptor) == 0 || errno == EINVAL; }

bool close(int descriptor) { return ::close(descriptor) == 0; }

bool replace(const Path& temporary, const Path& target) { return std::rename(temporary.c_str(), target.c_str()) == 0; }

bool erase(const Path& path) { return unlink(path.c_str()) == 0 || errno == ENOENT; }

} // namespace llama::gguf::disk
