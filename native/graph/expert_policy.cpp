#include "graph/expert_policy.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace llama {
namespace {

constexpr size_t most_cache_entries = size_t{1} << 24;

// Scores stay above it, clear of the subnormal floats that are slow to multiply. An empty slot's is 0.
constexpr float least_score = 1e-20f;
// LRU's score for the latest token. It falls by one with each token, which a float can count exactly.
constexpr float latest_score = 1 << 24;

void check_cache(const ExpertPolicy::Shape& shape, const ExpertPolicy::Options& options) {
    if (shape.n_used < 1 || shape.n_used > shape.n_experts)
        fail(Status::invalid_argument, "a token cannot use ", shape.n_used, " of ", shape.n_experts, " experts");
    if (shape.pool_of_layer.size() > most_cache_entries / shape.n_experts)
        fail(Status::invalid_argument, "a cache can choose among at most ", most_cache_entries, " experts");
    std::vector<int> room(shape.slots_of_pool.size());
    for (const int pool : shape.pool_of_layer) {
        if (pool < 0 || pool >= std::ssize(room)) fail(Status::invalid_argument, "there is no pool ", pool);
        room[pool] += shape.n_experts;
    }
    for (size_t pool = 0; pool < room.size(); ++pool) {
        if (const int slots = shape.slots_of_pool[pool]; slots < 0 || slots > room[pool])
            fail(Status::invalid_argument, "a cache for ", room[pool], " experts cannot have ", slots, " slots");
    }
    if (!(options.memory >= 1)) fail(Status::invalid_argument, "a cache's memory must be at least 1 token");
    if (!(options.margin >= 0)) fail(Status::invalid_argument, "a cache's margin must be at least 0");
}

} // namespace

ExpertPolicy::Shape ExpertPolicy::Shape::by_layer(int n_experts, int n_used, std::vector<int> slots_of_layer) {
    std::vector<int> pools(slots_of_layer.size());
    std::iota(pools.begin(), pools.end(), 0);
    return {n_experts, n_used, std::move(pools), std::move(slots_of_layer)};
}

ExpertPolicy::ExpertPolicy(Shape shape, const Options& options) : shape_(std::move(shape)), options_(options) {
    check_cache(shape_, options_);
    if (options_.kind == Kind::lru) options_.margin = 0;
    if (options_.kind == Kind::fixed) options_.memory = options_.margin = INFINITY;
    for (const int slots : shape_.slots_of_pool) pools_.push_back({std::vector(slots, none), {}});
    const size_t n_entries = shape_.pool_of_layer.size() * shape_.n_experts;
    scores_.assign(n_entries, least_score);
    states_.assign(n_entries, State::absent);
    slots_.assign(n_entries, none);
}

int ExpertPolicy::slot_of(int layer, int expert) const {
    const int entry = layer * shape_.n_experts + expert;
    return states_[entry] == State::held ? slots_[entry] : none;
}

void ExpertPolicy::note(int layer, std::span<const int32_t> routes, bool counted) {
    if (layer < 0 || layer >= std::ssize(shape_.pool_of_layer))
        fail(Status::invalid_argument, "there is no layer ", layer, " of experts");
    if (routes.size() % shape_.n_used != 0)
        fail(Status::invalid_argument, "each token must choose ", shape_.n_used, " experts");
    for (const int32_t expert : routes) {
        if (expert < 0 || expert >= shape_.n_experts) fail(Status::invalid_argument, "there is no expert ", expert);
    }

    for (size_t i = 0; i < routes.size(); i += shape_.n_used) score(layer, routes.subspan(i, shape_.n_used));
    is_noted_.assign(shape_.n_experts, false);
    for (const int32_t expert : routes) {
        if (is_noted_[expert]) continue;
        is_noted_[expert] = true;
        const int entry = layer * shape_.n_experts + expert;
        if (counted) ++(states_[entry] == State::held ? counts_.hits : counts_.misses);
        if (states_[entry] != State::absent) continue;
        states_[entry] = State::missed;
        pool_of(layer).missed.push_back(entry);
    }
}

// Each layer keeps its own time, so it does not matter whether a prompt goes through by layers or by micro-batches.
void ExpertPolicy::score(int layer, std::span<const int32_t> chosen) {
    const std::span scores = std::span(scores_).subspan(layer * shape_.n_experts, shape_.n_experts);
    const bool is_lru = options_.kind == Kind::lru;
    const float kept = is_lru ? 1 : 1 - 1 / options_.memory, lost = is_lru ? 1 : 0;
    for (float& score : scores) score = std::max(score * kept - lost, least_score);
    for (const int32_t expert : chosen) scores[expert] = is_lru ? latest_score : scores[expert] + 1;
}

std::span<const ExpertPolicy::Promotion> ExpertPolicy::propose(int budget) {
    if (budget < 0) fail(Status::invalid_argument, "a budget of promotions must be at least 0");
    swaps_.clear();
    for (Pool& pool : pools_) {
        for (const int entry : pool.missed) states_[entry] = State::absent;
        if (budget > 0 && !pool.missed.empty()) find_swaps(pool, budget);
        pool.missed.clear();
    }
    const auto end = swaps_.begin() + std::min<size_t>(budget, swaps_.size());
    std::ranges::partial_sort(swaps_, end, {}, [](const Swap& swap) { return std::pair(-swap.gain, swap.entry); });
    promotions_.clear();
    for (const Swap& swap : std::span(swaps_.begin(), end)) promotions_.push_back(begin(swap));
    return promotions_;
}

// Pairs the best of the missed with the worst of the held, for as long as that gains enough.
void ExpertPolicy::find_swaps(Pool& pool, int budget) {
    std::ranges::sort(pool.missed, {}, [&](int entry) { return std::pair(-scores_[entry], entry); });
    const float best = scores_[pool.missed.front()];
    const auto gains_enough = [&](float score, float held) { return held == 0 || score - held > options_.margin; };

    // Floats that are not negative sort as their bits do, so a score and a slot make one key.
    victims_.clear();
    for (size_t slot = 0; slot < pool.entries.size(); ++slot) {
        const int entry = pool.entries[slot];
        const float held = entry == none ? 0 : scores_[entry];
        if (gains_enough(best, held) && (entry == none || states_[entry] == State::held))
            victims_.push_back(uint64_t{std::bit_cast<uint32_t>(held)} << 32 | slot);
    }
    const size_t count = std::min({victims_.size(), pool.missed.size(), static_cast<size_t>(budget)});
    std::ranges::partial_sort(victims_, victims_.begin() + count);
    for (size_t i = 0; i < count; ++i) {
        const float score = scores_[pool.missed[i]];
        const float held = std::bit_cast<float>(static_cast<uint32_t>(victims_[i] >> 32));
        if (!gains_enough(score, held)) break;
        swaps_.push_back({score - held, pool.missed[i], static_cast<int>(victims_[i] & UINT32_MAX)});
    }
}

ExpertPolicy::Promotion ExpertPolicy::begin(const Swap& swap) {
    const int n_experts = shape_.n_experts;
    Promotion promotion{swap.entry / n_experts, swap.entry % n_experts, swap.slot, none, none};
    int& holder = pool_of(promotion.layer).entries[swap.slot];
    if (holder != none) {
        states_[holder] = State::absent;
        promotion.evicted_layer = holder / n_experts;
        promotion.evicted = holder % n_experts;
    }
    holder = swap.entry;
    states_[holder] = State::arriving;
    slots_[holder] = swap.slot;
    return promotion;
}

int ExpertPolicy::arriving_entry(const Promotion& promotion) const {
    const size_t entry = promotion.layer * shape_.n_experts + promotion.expert;
    if (entry >= states_.size() || states_[entry] != State::arriving || slots_[entry] != promotion.slot)
        fail(Status::internal, "expert ", promotion.expert, " of layer ", promotion.layer, " is not being promoted");
    return static_cast<int>(entry);
}

void ExpertPolicy::publish(const Promotion& promotion) {
    states_[arriving_entry(promotion)] = State::held;
    ++counts_.promotions;
}

void ExpertPolicy::cancel(const Promotion& promotion) {
    states_[arriving_entry(promotion)] = State::absent;
    pool_of(promotion.layer).entries[promotion.slot] = none;
}

} // namespace llama
