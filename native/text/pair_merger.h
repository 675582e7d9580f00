#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "text/token_table.h"

namespace llama::text {

// The loop at the heart of BPE, in n log n: joins the cheapest pair of neighbours, the leftmost among equals, until
// none can be joined. A part is known by the range of first symbols that it covers.
class PairMerger {
public:
    struct Pair {
        Token left, right;
        uint32_t begin, end;
    };

    struct Merge {
        Token token = no_token; // no_token if the pair stays apart
        double cost = 0;
    };

    void clear() { parts_.clear(); }

    void add_symbol(Token token) {
        const auto at = static_cast<uint32_t>(parts_.size());
        parts_.push_back({token, at - 1, at + 1});
    }

    // `judge` maps a Pair to a Merge.
    template <class Judge>
    void merge(Judge judge) {
        const auto count = static_cast<uint32_t>(parts_.size());
        const auto offer = [&](uint32_t begin) {
            if (begin >= count || parts_[begin].end == count) return;
            const Part &left = parts_[begin], &right = parts_[left.end];
            const Merge merge = judge(Pair{left.token, right.token, begin, right.end});
            if (merge.token == no_token) return;
            queue_.push_back({merge.cost, begin, right.end, merge.token});
            std::push_heap(queue_.begin(), queue_.end());
        };

        for (uint32_t at = 0; at < count; ++at) offer(at);
        while (!queue_.empty()) {
            std::pop_heap(queue_.begin(), queue_.end());
            const Offer best = queue_.back();
            queue_.pop_back();

            Part& left = parts_[best.begin];
            const bool outdated = left.end >= count || parts_[left.end].end != best.end;
            if (outdated) continue;
            parts_[left.end].end = none;
            left.token = best.token;
            left.end = best.end;
            if (best.end < count) parts_[best.end].previous = best.begin;
            offer(left.previous);
            offer(best.begin);
        }
    }

    // Calls visit(token, begin, end) in order.
    template <class Visit>
    void for_each_part(Visit visit) const {
        for (uint32_t at = 0; at < parts_.size(); at = parts_[at].end) visit(parts_[at].token, at, parts_[at].end);
    }

private:
    static constexpr uint32_t none = UINT32_MAX;

    struct Part {
        Token token;
        uint32_t previous; // none for the first
        uint32_t end;      // none once the part before has taken it in
    };

    struct Offer {
        double cost;
        uint32_t begin, end;
        Token token;

        // The best offer is the greatest, which a heap keeps on top.
        bool operator<(const Offer& other) const {
            return cost != other.cost ? cost > other.cost : begin > other.begin;
        }
    };

    std::vector<Part> parts_; // each at the index of its first symbol
    std::vector<Offer> queue_;
};

} // namespace llama::text
