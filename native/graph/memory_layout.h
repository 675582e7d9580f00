// What a graph remembers of a sequence.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "quant/type.h"

namespace llama {

// Memory comes in pages, of a size for each pool. A page serves all the layers that use its pool.
enum class Pool {
    full,    // keys and values of every token
    window,  // those of the latest tokens
    encoded, // those of an encoder's input, all of which every query sees
    state,   // one page for each sequence, with all that recurrent layers carry from token to token
};

inline constexpr std::array all_pools{Pool::full, Pool::window, Pool::encoded, Pool::state};

template <class T>
struct ByPool : std::array<T, all_pools.size()> {
    T& operator[](Pool pool) { return this->data()[static_cast<size_t>(pool)]; }
    const T& operator[](Pool pool) const { return this->data()[static_cast<size_t>(pool)]; }
};

// What one attention layer keeps of each token.
struct KvShape {
    int n_heads;
    int key_size;
    int value_size;
    int window = 0; // the slots that a query sees, its own among them. 0: all
    bool encoded = false;
    Type key_type = Type::f16;
    Type value_type = Type::f16;

    size_t key_bytes() const { return info(key_type).bytes_of(key_size); }
    size_t value_bytes() const { return info(value_type).bytes_of(value_size); }
    Pool pool() const { return encoded ? Pool::encoded : window > 0 ? Pool::window : Pool::full; }
    bool operator==(const KvShape&) const = default;
};

struct MemoryLayout {
    std::vector<KvShape> caches;
    size_t state_floats = 0;

    int add_cache(KvShape shape) {
        caches.push_back(shape);
        return static_cast<int>(caches.size()) - 1;
    }

    // Returns the offset in a state page of floats that start as zeros. It falls on a cache line.
    size_t add_state(size_t n_floats) {
        const size_t offset = state_floats;
        state_floats += (n_floats + 15) / 16 * 16;
        return offset;
    }

    // A slot is, for each of the pool's caches in turn and each head, a key row and a value row. A state is one slot.
    size_t slot_bytes(Pool pool) const {
        size_t bytes = pool == Pool::state ? state_floats * sizeof(float) : 0;
        for (const KvShape& cache : caches) {
            if (cache.pool() == pool) bytes += cache.n_heads * (cache.key_bytes() + cache.value_bytes());
        }
        return bytes;
    }

    bool uses(Pool pool) const { return slot_bytes(pool) > 0; }

    int longest_window() const { return caches.empty() ? 0 : std::ranges::max(caches, {}, &KvShape::window).window; }
};

} // namespace llama
