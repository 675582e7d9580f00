#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace llama {

// Moves cached keys to other positions. RoPE's turns add up, so each pair turns by the difference. Every axis of a
// multi-section RoPE moves alike.
class KeyRotation {
public:
    // The graph must outlive it.
    explicit KeyRotation(const Graph& graph);

    bool applies_to(Pool pool) const { return !caches_[pool].empty(); }
    // Changes the keys in a slot's bytes.
    void turn(Pool pool, std::byte* slot, int32_t distance) noexcept;

private:
    struct Cache {
        KvShape shape;
        size_t offset; // in a slot
        RopePairs pairs;
        const std::vector<float>* frequencies;
        std::vector<float> cosines, sines; // for `distance`
        int32_t distance = 0;
    };

    void turn(const Cache& cache, std::byte* row) noexcept;

    ByPool<std::vector<Cache>> caches_;
    std::vector<float> key_;
};

} // namespace llama
