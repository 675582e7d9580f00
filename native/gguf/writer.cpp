#include "gguf/writer.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "gguf/format.h"

namespace llama::gguf {
namespace {

class HeaderBytes {
public:
    HeaderBytes(const File& header, size_t alignment) : bytes_(magic) {
        number(uint32_t{3});
        number(uint64_t{header.tensors().size()});
        number(uint64_t{header.metadata.entries().size()});
        for (const Entry& each : header.metadata.entries()) entry(each);
        uint64_t offset = 0;
        for (const TensorInfo& each : header.tensors()) {
            tensor(each, offset);
            offset = round_up<uint64_t>(offset + each.size, alignment);
            if (offset >> 62) fail(Status::invalid_argument, "the tensors are too large for one file");
        }
        if (bytes_.size() > limits::header_bytes) {
            fail(Status::invalid_argument, "the header has ", bytes_.size(), " bytes; the limit is ",
                 limits::header_bytes);
        }
    }

    std::span<const std::byte> bytes() const { return std::as_bytes(std::span(bytes_)); }

private:
    template <class Number>
    void number(Number value) {
        bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    }

    void text(const std::string& value) {
        number(uint64_t{value.size()});
        bytes_ += value;
    }

    void entry(const Entry& entry) {
        text(entry.key);
        if (entry.is_array) number(ValueType::array);
        number(entry.type);
        if (entry.is_array) number(uint64_t{entry.count()});
        for (const std::string& value : entry.strings) text(value);
        bytes_.append(reinterpret_cast<const char*>(entry.numbers.data()), entry.numbers.size());
    }

    void tensor(const TensorInfo& tensor, uint64_t offset) {
        text(tensor.name);
        number(static_cast<uint32_t>(tensor.n_dims));
        for (int i = 0; i < tensor.n_dims; ++i) number(tensor.shape[i]);
        number(tensor.type);
        number(offset);
    }

    std::string bytes_;
};

} // namespace

Writer::Writer(const File& header, const std::string& path) : alignment_(header.alignment()), file_(path) {
    const HeaderBytes encoded(header, alignment_);
    for (const TensorInfo& tensor : header.tensors()) {
        if (tensor.size > 0) sizes_.push_back(tensor.size);
        missing_ += tensor.size;
    }
    file_.append(encoded.bytes());
    pad(encoded.bytes().size());
}

void Writer::write(std::span<const std::byte> bytes) {
    if (bytes.size() > missing_) {
        fail(Status::invalid_argument, "got ", bytes.size(), " bytes, but the tensors have room for only ", missing_);
    }
    while (!bytes.empty()) {
        const size_t size = std::min(bytes.size(), sizes_[current_] - filled_);
        file_.append(bytes.first(size));
        bytes = bytes.subspan(size);
        filled_ += size;
        missing_ -= size;
        if (filled_ == sizes_[current_]) {
            pad(filled_);
            filled_ = 0;
            ++current_;
        }
    }
}

void Writer::finish() { finish_parts(std::array{this}); }

void Writer::finish_parts(std::span<Writer* const> parts) {
    if (parts.empty()) fail(Status::invalid_argument, "there are no parts to finish");
    std::vector<StagedFile*> files;
    for (Writer* part : parts) {
        if (part->missing_ > 0) fail(Status::invalid_argument, "the tensors still lack ", part->missing_, " bytes");
        files.push_back(&part->file_);
    }
    StagedFile::commit(files);
}

void Writer::pad(size_t unpadded_size) {
    file_.append(std::vector<std::byte>(round_up<uint64_t>(unpadded_size, alignment_) - unpadded_size));
}

uint64_t file_size(const File& header) {
    const size_t alignment = header.alignment();
    uint64_t size = round_up<uint64_t>(HeaderBytes(header, alignment).bytes().size(), alignment);
    for (const TensorInfo& tensor : header.tensors()) size += round_up<uint64_t>(tensor.size, alignment);
    return size;
}

} // namespace llama::gguf
