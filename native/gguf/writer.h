#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "gguf/file.h"
#include "gguf/staged_file.h"

namespace llama::gguf {

// Writes a version 3 file: the header at once, then its tensors' bytes as they come.
class Writer {
public:
    Writer(const File& header, const std::string& path);

    // The next bytes of the tensors, in order and without padding. A piece may span tensors.
    void write(std::span<const std::byte> bytes);
    // Optional: does the slow part of finishing, which is also where a full disk may first show.
    void flush() { file_.flush(); }
    // Puts the file under its name.
    void finish();
    // The same for the parts of a split model, given in order.
    static void finish_parts(std::span<Writer* const> parts);

private:
    void pad(size_t unpadded_size);

    size_t alignment_;
    std::vector<size_t> sizes_; // of the tensors that are not empty
    size_t current_ = 0;        // an index into sizes_
    size_t filled_ = 0;         // bytes of that tensor so far
    size_t missing_ = 0;        // bytes of all tensors still to come
    StagedFile file_;
};

// The bytes that a Writer makes of this header and its tensors.
uint64_t file_size(const File& header);

} // namespace llama::gguf
