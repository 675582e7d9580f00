#pragma once

#include <cstddef>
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

private:
    std::span<const std::byte> bytes_;
};

} // namespace llama
