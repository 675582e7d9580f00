#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/mapped_file.h"
#include "gguf/metadata.h"
#include "quant/type.h"

namespace llama::gguf {

struct TensorInfo {
    std::string name;
    Type type = Type::f32;
    int n_dims = 1;
    std::array<int64_t, 4> shape{1, 1, 1, 1}; // the row length first
    size_t size = 0;                          // bytes
    const std::byte* data = nullptr;          // in the mapping, for a file that was read
    const MappedFile* source = nullptr;       // that mapping

    int64_t count() const { return shape[0] * shape[1] * shape[2] * shape[3]; }
};

// A GGUF file's header: read from a mapped file, or built up to be written.
class File {
public:
    struct Part {
        std::string path;
        std::shared_ptr<const MappedFile> mapping;
        size_t n_tensors;
    };

    File() = default;
    // Maps a file and checks every count, offset and shape in it.
    static File read(const std::string& path);

    uint32_t version = 3;
    Metadata metadata;

    std::span<const TensorInfo> tensors() const { return tensors_; }
    const TensorInfo* find_tensor(std::string_view name) const;
    // Checks the name, type and shape, and works out the size.
    void add_tensor(TensorInfo tensor);

    // What every tensor's offset is a multiple of.
    size_t alignment() const;

    // The files on disk that hold the tensors, in order. None unless it was read.
    std::span<const Part> parts() const { return parts_; }
    // Takes on the tensors of a split model's next part.
    void append(const File& next);

private:
    void locate_tensors(const MappedFile& mapping, std::span<const uint64_t> offsets, size_t header_size);

    std::vector<TensorInfo> tensors_;
    std::map<std::string, size_t, std::less<>> index_;
    std::vector<Part> parts_;
};

} // namespace llama::gguf
