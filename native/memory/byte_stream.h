// The fields of a saved state: little-endian numbers, and arrays of them after a 64-bit count.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <vector>

namespace llama {

class ByteWriter {
public:
    using Sink = std::function<void(std::span<const std::byte>)>;

    // With no sink, it only counts.
    explicit ByteWriter(Sink sink = {}) : sink_(std::move(sink)) {}

    size_t size() const { return size_; }

    template <class Number>
    void put(const Number& value) {
        put_bytes(std::as_bytes(std::span(&value, 1)));
    }

    template <class Number>
    void put_array(std::span<const Number> values) {
        put<uint64_t>(values.size());
        put_bytes(std::as_bytes(values));
    }

    void put_bytes(std::span<const std::byte> bytes);
    // Room for the caller to fill before the next call, or null if it only counts.
    std::byte* room(size_t size);
    // Ends with the CRC-32 of all that came before.
    void finish();

private:
    void flush();

    Sink sink_;
    std::vector<std::byte> buffer_;
    size_t buffered_ = 0;
    size_t size_ = 0;
    uint32_t checksum_ = 0;
};

class ByteReader {
public:
    explicit ByteReader(std::span<const std::byte> bytes) : rest_(bytes) {}

    bool at_end() const { return rest_.empty(); }
    std::span<const std::byte> take(uint64_t count, size_t item_size = 1);

    template <class Number>
    Number get() {
        Number value;
        std::memcpy(&value, take(sizeof value).data(), sizeof value);
        return value;
    }

    template <class Number>
    std::vector<Number> get_array() {
        const std::span<const std::byte> bytes = take(get<uint64_t>(), sizeof(Number));
        std::vector<Number> values(bytes.size() / sizeof(Number));
        if (!bytes.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
        return values;
    }

    // A 32-bit number that must lie within bounds.
    int get_int(const char* what, int lowest, int highest);
    // Refuses the state unless what it says of `what` is sound.
    static void require(bool is_sound, const char* what);

private:
    std::span<const std::byte> rest_;
};

} // namespace llama
