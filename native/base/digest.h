#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace llama {

// BLAKE2b-512 (RFC 7693), for keys that nobody must be able to make collide.
class Digest {
public:
    using Words = std::array<uint64_t, 8>;

    Digest();
    Digest& add(std::span<const std::byte> bytes);
    Digest& add(int64_t number) { return add(std::as_bytes(std::span(&number, 1))); }
    // Of all that has been added so far.
    Words words() const;

private:
    void compress(bool is_last);

    Words state_;
    std::array<uint64_t, 16> block_{};
    size_t n_in_block_ = 0;
    uint64_t n_bytes_ = 0;
};

} // namespace llama
