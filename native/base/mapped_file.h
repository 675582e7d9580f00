#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace llama {

// A whole file, mapped read-only.
class MappedFile {
public:
    explicit MappedFile(const std::string& path);
    ~MappedFile();
    MappedFile(const MappedFile&) = delete;
    MappedFile& operator=(const MappedFile&) = delete;

    std::span<const std::byte> bytes() const { return bytes_; }

    // Drops the pages of a part from this process's resident set. They come back from the file if read again.
    void release(std::span<const std::byte> part) const;

    // Throws if the file has been written to since it was mapped. Reading what has been cut off would kill the process.
    void require_unchanged() const;

private:
    struct Descriptor {
        int value;
        ~Descriptor();
    };

    const std::string path_;
    const Descriptor file_;
    int64_t modified_ = 0;
    std::span<const std::byte> bytes_;
};

} // namespace llama
