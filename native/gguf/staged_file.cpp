#include "gguf/staged_file.h"

#include <random>
#include <utility>

#include "base/error.h"
#include "base/path.h"
#include "gguf/disk.h"
#include "gguf/split.h"

namespace llama::gguf {

StagedFile::StagedFile(std::string path) : path_(std::move(path)) {
    std::error_code error;
    target_ = disk::resolve(path_of(path_), error);
    if (error) abandon(error);
    if (const char* const what = disk::obstacle_at(target_))
        fail(Status::io, "cannot write '", path_, "': it is ", what);

    std::random_device random;
    temporary_ = target_.parent_path() / concat("llama-", random(), "-", random(), ".partial");
    const disk::Created file = disk::create(temporary_, target_);
    require(file.descriptor >= 0);
    descriptor_ = file.descriptor;
    named_ = file.named;
}

void StagedFile::append(std::span<const std::byte> bytes) {
    require_open();
    require(disk::write(descriptor_, bytes));
}

void StagedFile::flush() {
    require_open();
    require(disk::flush(descriptor_));
}

void StagedFile::commit(std::span<StagedFile* const> files) {
    size_t unpublished = files.size();
    try {
        // Without the flush, a power cut could leave a name on a file whose data never reached the disk.
        for (StagedFile* file : files) file->flush();
        for (StagedFile* file : files) file->seal();
        if (files.size() > 1) files[0]->require(disk::erase(files[0]->target_));
        for (; unpublished > 0; --unpublished) files[unpublished - 1]->publish();
    } catch (...) {
        for (StagedFile* file : files.subspan(unpublished)) disk::erase(file->target_);
        for (StagedFile* file : files) file->discard();
        throw;
    }
}

void StagedFile::seal() {
    require_open();
    require(named_ || disk::give_name(descriptor_, temporary_));
    named_ = true;
    require(disk::close(std::exchange(descriptor_, -1)));
}

void StagedFile::publish() {
    require(disk::replace(temporary_, target_));
    named_ = false;
}

void StagedFile::require_open() const {
    if (descriptor_ < 0) fail(Status::invalid_argument, "writing '", path_, "' has already finished or failed");
}

void StagedFile::require(bool succeeded) {
    if (!succeeded) abandon(disk::last_error());
}

void StagedFile::abandon(std::error_code error) {
    discard();
    fail(Status::io, "cannot write '", path_, "': ", error.message(),
         error == std::errc::too_many_files_open ? open_file_advice : "");
}

void StagedFile::discard() noexcept {
    if (descriptor_ >= 0) disk::close(std::exchange(descriptor_, -1));
    if (std::exchange(named_, false)) disk::erase(temporary_);
}

} // namespace llama::gguf
