// Ops that write and read KV caches.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/value.h"

namespace llama {

// Which two dimensions of a head turn together.
enum class RopePairs { adjacent, halves };

namespace op {

// out = magnitude * the cosines, then the sines, of position * frequencies. Layers share it.
struct RopeAngles {
    static constexpr bool needs_all_tokens = true;

    std::vector<float> frequencies;
    float magnitude = 1;
    // For multi-section RoPE, which of a token's positions each frequency follows.
    std::vector<uint8_t> axes = {};
    Value out = {};

    std::vector<Value> values() const { return {out}; }
};

// Turns the first angles.width dimensions of each query and key head, and writes keys and values to a cache.
// out = the turned queries. Any of the queries, the keys with their values, and the angles may be absent.
struct RopeStore {
    static constexpr bool needs_all_tokens = true;

    // Queries grow by the factor 1 + rate * ln(1 + floor(position / period)).
    struct Sharpening {
        float rate = 0;
        int period = 1;
    };

    Value queries = {}, keys = {}, new_values = {}, angles = {};
    RopePairs pairs = RopePairs::halves;
    int cache;
    Sharpening sharpening = {};
    Value out = {};

    std::vector<Value> values() const { return {queries, keys, new_values, angles, out}; }
};

// out = softmax(scores) . values, over the slots of the cache that the token sees. Consecutive query heads share a key
// head. A score is scale * query . key, squashed to cap * tanh(score / cap) if there is a cap, plus any bias.
struct Attention {
    static constexpr bool needs_all_tokens = true;

    // A bias for each head and bucket. A key's slot less the query's, clamped to `reach` either way, picks the bucket.
    struct DistanceBias {
        const Weight* table = nullptr;     // a row for each bucket
        std::vector<uint8_t> buckets = {}; // from -reach to reach

        int reach() const { return static_cast<int>(buckets.size() / 2); }
    };

    // Of the complete blocks of `size` slots, a token sees those that its row of `chosen` lists, rising. While there
    // are no more blocks than that row has room for, it sees them all.
    struct Sparsity {
        Value chosen = {};
        int size = 1;
    };

    Value queries;
    float scale;
    int cache;
    float cap = 0;
    const Weight* sinks = nullptr; // for each head, one more score that has no value
    DistanceBias bias = {};
    Sparsity sparsity = {}; // not with a bias
    Value out = {};

    std::vector<Value> values() const { return {queries, sparsity.chosen, out}; }
    std::vector<const Weight*> vectors() const { return {sinks, bias.table}; }
};

} // namespace op
} // namespace llama
