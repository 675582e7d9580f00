#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <random>
#include <string_view>

namespace llama::text {

// Seeded anew in each process, so that a file cannot be made to fill one stretch of a table.
class Hash {
public:
    Hash() {
        static const uint64_t process_seed = std::random_device{}();
        seed_ = mix(process_seed);
    }

    uint64_t operator()(uint64_t key) const { return mix(key ^ seed_); }

    uint64_t operator()(std::string_view bytes) const {
        uint64_t hash = seed_ + bytes.size(), chunk = 0;
        for (; bytes.size() >= sizeof chunk; bytes.remove_prefix(sizeof chunk)) {
            std::memcpy(&chunk, bytes.data(), sizeof chunk);
            hash = mix(hash ^ chunk);
        }
        chunk = 1;
        for (const char byte : bytes) chunk = chunk << 8 | static_cast<uint8_t>(byte);
        return mix(hash ^ chunk);
    }

private:
    // SplitMix64's finalizer.
    static uint64_t mix(uint64_t x) {
        x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
        x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
        return x ^ (x >> 31);
    }

    uint64_t seed_;
};

// The size of an open-addressed table for `count` keys: a power of two that they fill by less than two thirds.
inline size_t slots_for(size_t count) { return std::bit_ceil(count + count / 2 + 1); }

} // namespace llama::text
