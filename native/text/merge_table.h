#pragma once

#include <vector>

#include "gguf/metadata.h"
#include "text/hash.h"
#include "text/pair_merger.h"

namespace llama::text {

// A file's ranked list of the pairs of tokens that BPE joins.
class MergeTable {
public:
    MergeTable(const gguf::Metadata& metadata, const TokenTable& table);

    PairMerger::Merge operator()(PairMerger::Pair pair) const {
        const Slot& slot = slots_[slot_of(pair.left, pair.right)];
        return {slot.merged, static_cast<double>(slot.rank)};
    }

private:
    struct Slot {
        Token left = no_token, right = no_token, merged = no_token;
        uint32_t rank = 0;
    };

    // The slot that holds a pair, or the empty one where it belongs.
    size_t slot_of(Token left, Token right) const {
        for (size_t at = hash_(static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right));; ++at) {
            const Slot& slot = slots_[at &= slots_.size() - 1];
            if (slot.merged == no_token || (slot.left == left && slot.right == right)) return at;
        }
    }

    std::vector<Slot> slots_;
    Hash hash_;
};

} // namespace llama::text
