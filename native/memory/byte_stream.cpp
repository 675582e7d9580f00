#include "memory/byte_stream.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "memory/crc32.h"

namespace llama {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t chunk_size = size_t{256} << 10;

} // namespace

void ByteWriter::put_bytes(std::span<const std::byte> bytes) {
    for (size_t at = 0; at < bytes.size(); at += chunk_size) {
        const size_t count = std::min(chunk_size, bytes.size() - at);
        if (std::byte* const to = room(count)) std::memcpy(to, &bytes[at], count);
    }
}

std::byte* ByteWriter::room(size_t size) {
    size_ += size;
    if (!sink_) return nullptr;
    if (buffered_ >= chunk_size) flush();
    if (buffer_.size() < buffered_ + size) buffer_.resize(buffered_ + size);
    buffered_ += size;
    return &buffer_[buffered_ - size];
}

void ByteWriter::finish() {
    flush();
    put(uint32_t{checksum_});
    flush();
}

void ByteWriter::flush() {
    if (buffered_ == 0) return;
    checksum_ = crc32({buffer_.data(), buffered_}, checksum_);
    sink_({buffer_.data(), buffered_});
    buffered_ = 0;
}

std::span<const std::byte> ByteReader::take(uint64_t count, size_t item_size) {
    require(count <= rest_.size() / item_size, "size");
    const std::span<const std::byte> taken = rest_.first(count * item_size);
    rest_ = rest_.subspan(taken.size());
    return taken;
}

int ByteReader::get_int(const char* what, int lowest, int highest) {
    const auto value = get<int32_t>();
    require(value >= lowest && value <= highest, what);
    return value;
}

void ByteReader::require(bool is_sound, const char* what) {
    if (!is_sound) fail(Status::bad_format, "the state is corrupt: it has an impossible ", what);
}

} // namespace llama
