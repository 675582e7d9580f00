#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <system_error>

namespace llama::gguf {

// A new file that appears under its name whole, or not at all. It takes the permissions of a file that it replaces,
// and refuses to replace a read-only one. A link is replaced itself, because others may share what it points to.
class StagedFile {
public:
    explicit StagedFile(std::string path);
    ~StagedFile() { discard(); }
    StagedFile(const StagedFile&) = delete;
    StagedFile& operator=(const StagedFile&) = delete;

    // If any of these fails, what was written is discarded and later calls are refused.
    void append(std::span<const std::byte> bytes);
    void flush(); // to the disk
    // The first file stands for the set: while others are being replaced, nothing has its name.
    static void commit(std::span<StagedFile* const> files);

private:
    void seal();
    void publish();
    void require_open() const;
    void require(bool succeeded); // of a call to the disk
    [[noreturn]] void abandon(std::error_code error);
    void discard() noexcept;

    std::string path_; // as given, for messages
    std::filesystem::path target_;
    std::filesystem::path temporary_;
    int descriptor_ = -1;
    bool named_ = false; // whether temporary_ exists
};

} // namespace llama::gguf
