#include "base/digest.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace llama {
namespace {

constexpr Digest::Words first_words{0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
                                    0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179};

// The order in which each round takes a block's words, as hexadecimal digits from the left.
constexpr uint64_t word_orders[]{0x0123456789abcdef, 0xea489fd61c02b753, 0xb8c052fdae367194, 0x7931dcbe265a40f8,
                                 0x905724afe1bc683d, 0x2c6a0b834d75fe19, 0xc51fed4a0763928b, 0xdb7ec13950f4862a,
                                 0x6fe9b308c2d714a5, 0xa2847615fb9e3cd0};

} // namespace

Digest::Digest() : state_(first_words) { state_[0] ^= 0x01010000 | sizeof(Words); }

Digest& Digest::add(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
        if (n_in_block_ == sizeof block_) compress(false);
        const size_t count = std::min(bytes.size(), sizeof block_ - n_in_block_);
        std::memcpy(reinterpret_cast<std::byte*>(block_.data()) + n_in_block_, bytes.data(), count);
        n_in_block_ += count, n_bytes_ += count;
        bytes = bytes.subspan(count);
    }
    return *this;
}

Digest::Words Digest::words() const {
    Digest ended = *this;
    ended.compress(true);
    return ended.state_;
}

void Digest::compress(bool is_last) {
    uint64_t v[16];
    std::ranges::copy(first_words, std::ranges::copy(state_, v).out);
    v[12] ^= n_bytes_;
    if (is_last) v[14] = ~v[14];
#pragma GCC unroll 12
    for (int round = 0; round < 12; ++round) {
#pragma GCC unroll 16
        for (int step = 0; step < 16; ++step) {
            // Two steps for each of the four columns, and then for each diagonal.
            const int i = step / 2 % 4, slant = step / 8;
            uint64_t &a = v[i], &b = v[4 + (i + slant) % 4], &c = v[8 + (i + 2 * slant) % 4],
                     &d = v[12 + (i + 3 * slant) % 4];
            a += b + block_[word_orders[round % 10] >> (60 - 4 * step) & 15];
            d = std::rotr(d ^ a, step % 2 ? 16 : 32);
            c += d;
            b = std::rotr(b ^ c, step % 2 ? 63 : 24);
        }
    }
    for (int i = 0; i < 8; ++i) state_[i] ^= v[i] ^ v[i + 8];
    block_ = {}, n_in_block_ = 0;
}

} // namespace llama
