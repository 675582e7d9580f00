// Exact search of a codebook for the entry nearest to some weighted values, at four scales at once.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <vector>

#include "quant/codebooks.h"
#include "quant/encode/lanes.h"

namespace llama::codebook {

// A lane is one of the scales being tried.
using encode::Floats, encode::Ints, encode::least_lane, encode::max, encode::min, encode::n_lanes;

inline constexpr Floats no_fit = Floats{} + std::numeric_limits<float>::max();

// Entries are made of a few distinct values, so each half of one, its head or its tail, is one of at most 81
// patterns. An entry costs what its head and its tail do, and a head that alone costs more than the best entry so far
// rules out all that start with it. That leaves a handful of heads, whose tails take one look-up each.
template <int width>
class Index {
public:
    using Entry = std::array<float, width>;

    explicit Index(const codebooks::Codebook& book) : entries_(book.size) {
        std::copy_n(book.levels, n_values, values_);
        for (int number = 0; number < book.size; ++number) {
            for (int i = 0; i < width; ++i) entries_[number][i] = book.weight(number, i);
            if (std::ranges::count(entries_[number], entries_[number][0]) == width) {
                flat_code_ = std::max(flat_code_, entries_[number][0]);
            }
            const int head = pattern_of(&entries_[number][0]), tail = pattern_of(&entries_[number][width / 2]);
            tails_[head].push_back(static_cast<uint8_t>(tail));
            numbers_[head][tail] = static_cast<uint16_t>(number);
        }
        for (std::vector<uint8_t>& tails : tails_) {
            while (tails.size() % tails_at_once != 0) tails.push_back(tails.front());
        }
    }

    const Entry& operator[](int number) const { return entries_[number]; }

    // The largest value that fills a whole entry.
    float flat_code() const { return flat_code_; }

    // For each scale, the entry with the least sum of importance * (target - scale * (entry + shift))^2.
    Ints nearest(const float* targets, const float* importance, Floats scales, float shift) const {
        Floats quarters[4][n_quarters];
        for (int q = 0; q < 4; ++q) {
            price_quarter(targets + q * width / 4, importance + q * width / 4, scales, shift, quarters[q]);
        }
        Floats tail_costs[n_halves];
#pragma GCC unroll 81
        for (int tail = 0; tail < n_halves; ++tail) {
            tail_costs[tail] = tagged(quarters[2][tail / n_quarters] + quarters[3][tail % n_quarters], tail);
        }

        Floats best = no_fit;
        Ints best_head{}, best_tail{};
        const auto visit = [&](int head, Floats head_cost) {
            const Floats tail_cost = cheapest(tails_[head], tail_costs), cost = head_cost + tail_cost;
            best_head = cost < best ? head : best_head;
            best_tail = cost < best ? tag_of(tail_cost) : best_tail;
            best = min(cost, best);
        };

        const int first = likeliest(quarters[0]), second = likeliest(quarters[1]);
        const int likely_head = first * n_quarters + second;
        visit(likely_head, quarters[0][first] + quarters[1][second]);
        for (unsigned firsts = cheaper_than(best, quarters[0]); firsts != 0; firsts &= firsts - 1) {
            const int a = std::countr_zero(firsts);
            for (unsigned seconds = cheaper_than(best - quarters[0][a], quarters[1]); seconds; seconds &= seconds - 1) {
                const int b = std::countr_zero(seconds), head = a * n_quarters + b;
                if (head != likely_head) visit(head, quarters[0][a] + quarters[1][b]);
            }
        }

        Ints numbers{};
        for (int lane = 0; lane < n_lanes; ++lane) numbers[lane] = numbers_[best_head[lane]][best_tail[lane]];
        return numbers;
    }

private:
    static_assert(width == 4 || width == 8);
    static constexpr int n_values = width == 8 ? 3 : 8;
    static constexpr int n_quarters = width == 8 ? n_values * n_values : n_values;
    static constexpr int n_halves = n_quarters * n_quarters;
    static constexpr int tails_at_once = 8;

    // A cost carries its tail in its lowest bits, so that a minimum also tells whose it is.
    static constexpr int tag_mask = 127;
    static Floats tagged(Floats cost, int tail) {
        return reinterpret_cast<Floats>((reinterpret_cast<Ints>(cost) & ~tag_mask) | tail);
    }
    static Ints tag_of(Floats cost) { return reinterpret_cast<Ints>(cost) & tag_mask; }

    int pattern_of(const float* half) const {
        int pattern = 0;
        for (int i = 0; i < width / 2; ++i) {
            pattern = pattern * n_values + static_cast<int>(std::ranges::find(values_, half[i]) - values_);
        }
        return pattern;
    }

    // What each value costs beyond the best one. Never quite zero, which a tag would turn into a slow subnormal.
    void price_value(float target, float importance, Floats scales, float shift, Floats (&costs)[n_values]) const {
        Floats least = no_fit;
        for (int v = 0; v < n_values; ++v) {
            const Floats miss = target - scales * (values_[v] + shift);
            costs[v] = miss * miss;
            least = min(costs[v], least);
        }
        for (Floats& cost : costs) cost = (cost - least) * importance + std::numeric_limits<float>::min();
    }

    void price_quarter(const float* targets, const float* importance, Floats scales, float shift,
                       Floats (&costs)[n_quarters]) const {
        if constexpr (width == 4) {
            price_value(targets[0], importance[0], scales, shift, costs);
        } else {
            Floats left[n_values], right[n_values];
            price_value(targets[0], importance[0], scales, shift, left);
            price_value(targets[1], importance[1], scales, shift, right);
            for (int q = 0; q < n_quarters; ++q) costs[q] = left[q / n_values] + right[q % n_values];
        }
    }

    // The best quarter at a middling scale.
    static int likeliest(const Floats (&costs)[n_quarters]) {
        Floats least = no_fit;
        for (int q = 0; q < n_quarters; ++q) least = min(tagged(costs[q], q), least);
        return tag_of(least)[n_lanes / 2];
    }

    // A bit for each quarter that is under the limit at some scale.
    static unsigned cheaper_than(Floats limit, const Floats (&costs)[n_quarters]) {
        Ints bits{};
        for (int q = 0; q < n_quarters; ++q) bits |= (costs[q] < limit) & 1 << q;
        return bits[0] | bits[1] | bits[2] | bits[3];
    }

    static Floats cheapest(const std::vector<uint8_t>& tails, const Floats* costs) {
        Floats least = no_fit;
        for (const uint8_t *t = tails.data(), *end = t + tails.size(); t != end; t += tails_at_once) {
            const auto of_two = [&](int i) { return min(costs[t[i]], costs[t[i + 1]]); };
            least = min(least, min(min(of_two(0), of_two(2)), min(of_two(4), of_two(6))));
        }
        return least;
    }

    std::vector<Entry> entries_;
    float values_[n_values];
    float flat_code_ = 0;
    std::vector<uint8_t> tails_[n_halves]; // that follow each head, padded with repeats
    uint16_t numbers_[n_halves][n_halves] = {};
};

} // namespace llama::codebook
