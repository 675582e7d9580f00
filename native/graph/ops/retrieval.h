// Ops that pick a little out of a lot: rows of a huge table, or blocks of a long context.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "graph/value.h"

namespace llama::op {

// out = a row of the table for each head, by a hash of the latest tokens: the XOR of each times its multiplier, from
// the token itself backwards. What comes before the sequence, or before an earlier `boundary`, counts as `boundary`.
struct NgramLookup {
    static constexpr bool needs_all_tokens = true;

    // It takes the row first_row + hash % n_rows.
    struct Head {
        int n_tokens;
        int first_row;
        int n_rows;
    };

    const Weight* table;
    std::vector<uint64_t> multipliers;
    std::vector<Head> heads;
    int32_t boundary;
    int32_t placeholder; // the token that a batch of vectors counts as
    size_t state = 0;    // for each multiplier, an earlier token plus one, latest first. 0 stands for `boundary`
    Value out = {};

    std::vector<Value> values() const { return {out}; }
};

// For each of out.width groups of columns, with x = queries . keys / sqrt(the group's width):
// out = sign(x) * sqrt(max(|x|, 1e-6)).
struct Affinity {
    Value queries, keys;
    Value out = {};

    std::vector<Value> values() const { return {queries, keys, out}; }
};

// Makes Attention::Sparsity's `chosen`. The cache has one head, and a block's key is that of its last slot. A block
// scores the sum over the query heads of max(query . key, 0). The best are chosen, and of equals the earlier.
struct ChooseBlocks {
    static constexpr bool needs_all_tokens = true;

    Value queries;
    int cache;
    int size;
    Value out = {};

    std::vector<Value> values() const { return {queries, out}; }
};

} // namespace llama::op
