#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <utility>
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
        parts_.size() <= max_scanned ? merge_by_scanning(judge) : merge_by_queue(judge);
    }

    // Calls visit(token, begin, end) in order.
    template <class Visit>
    void for_each_part(Visit visit) const {
        for (uint32_t at = 0; at < parts_.size(); at = parts_[at].end) visit(parts_[at].token, at, parts_[at].end);
    }

private:
    static constexpr uint32_t none = UINT32_MAX;
    static constexpr size_t max_scanned = 32;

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

    // Takes the next part into the one at `begin`.
    void join(uint32_t begin, Token token) {
        Part& left = parts_[begin];
        const uint32_t end = std::exchange(parts_[left.end].end, none);
        left = {token, left.previous, end};
        if (end < parts_.size()) parts_[end].previous = begin;
    }

    template <class Judge>
    Merge judge_at(uint32_t begin, Judge judge) const {
        const Part& left = parts_[begin];
        if (left.end == parts_.size()) return {};
        return judge(Pair{left.token, parts_[left.end].token, begin, parts_[left.end].end});
    }

    // For a word of the usual length, looking at every pair is quicker than keeping them in order.
    template <class Judge>
    void merge_by_scanning(Judge judge) {
        constexpr double never = std::numeric_limits<double>::infinity();
        const auto count = static_cast<uint32_t>(parts_.size());
        std::array<double, max_scanned> costs;
        std::array<Token, max_scanned> tokens;
        const auto offer = [&](uint32_t begin) {
            const Merge merge = judge_at(begin, judge);
            tokens[begin] = merge.token;
            costs[begin] = merge.token == no_token ? never : merge.cost;
        };

        for (uint32_t at = 0; at < count; ++at) offer(at);
        while (true) {
            uint32_t best = none;
            double lowest = never;
            for (uint32_t at = 0; at < count; ++at) {
                best = costs[at] < lowest ? at : best;
                lowest = std::min(lowest, costs[at]);
            }
            if (best == none) return;
            costs[parts_[best].end] = never;
            join(best, tokens[best]);
            if (best > 0) offer(parts_[best].previous);
            offer(best);
        }
    }

    template <class Judge>
    void merge_by_queue(Judge judge) {
        const auto count = static_cast<uint32_t>(parts_.size());
        const auto offer = [&](uint32_t begin) {
            const Merge merge = judge_at(begin, judge);
            if (merge.token == no_token) return;
            queue_.push_back({merge.cost, begin, parts_[parts_[begin].end].end, merge.token});
            std::push_heap(queue_.begin(), queue_.end());
        };

        for (uint32_t at = 0; at < count; ++at) offer(at);
        while (!queue_.empty()) {
            std::pop_heap(queue_.begin(), queue_.end());
            const Offer best = queue_.back();
            queue_.pop_back();

            const Part& left = parts_[best.begin];
            const bool outdated = left.end >= count || parts_[left.end].end != best.end;
            if (outdated) continue;
            join(best.begin, best.token);
            if (best.begin > 0) offer(left.previous);
            offer(best.begin);
        }
    }

    std::vector<Part> parts_; // each at the index of its first symbol
    std::vector<Offer> queue_;
};

} // namespace llama::text
