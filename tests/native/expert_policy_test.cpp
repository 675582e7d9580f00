#include <algorithm>
#include <deque>
#include <numeric>
#include <random>
#include <utility>

#include "check.h"
#include "graph/expert_policy.h"

using namespace llama;

namespace {

using PolicyKind = ExpertPolicy::Kind;

ExpertPolicy one_layer(int slots, ExpertPolicy::Options options) {
    return {ExpertPolicy::Shape::by_layer(8, 1, {slots}), options};
}

// Returns whom the step evicts.
std::vector<int> take_step(ExpertPolicy& policy, std::vector<int32_t> routes) {
    policy.see(0, routes);
    std::vector<int> evicted;
    for (const auto& promotion : policy.propose(ExpertPolicy::unlimited)) {
        policy.publish(promotion);
        if (promotion.evicted != ExpertPolicy::none) evicted.push_back(promotion.evicted);
    }
    return evicted;
}

} // namespace

TEST(lru_evicts_the_expert_used_longest_ago) {
    ExpertPolicy policy = one_layer(2, {PolicyKind::lru});
    for (const int32_t expert : {0, 0, 0, 1, 2, 1}) take_step(policy, {expert});
    CHECK(take_step(policy, {3}) == std::vector{2});
    CHECK(policy.counts().hits == 3 && policy.counts().misses == 4 && policy.counts().promotions == 4);
}

TEST(a_margin_keeps_equals_from_swapping) {
    for (const float margin : {0.f, 1.f}) {
        ExpertPolicy policy = one_layer(1, {PolicyKind::frequency, 16, margin});
        for (int step = 0; step < 100; ++step) take_step(policy, {step % 2});
        CHECK(policy.counts().promotions == (margin > 0 ? 1 : 100), margin);
    }
}

TEST(a_prompt_seeds_the_cache_and_only_a_fixed_one_never_moves_on) {
    for (const PolicyKind kind : {PolicyKind::frequency, PolicyKind::fixed}) {
        ExpertPolicy policy = one_layer(1, {kind});
        policy.seed(0, std::vector{1, 5, 5, 5, 2});
        take_step(policy, {});
        CHECK(policy.slot_of(0, 5) == 0 && policy.counts().misses == 0);
        for (int step = 0; step < 100; ++step) take_step(policy, {3});
        CHECK((policy.slot_of(0, 5) == 0) == (kind == PolicyKind::fixed));
    }
}

// Copies end late, or fail, as on a device. `slots` is what that device would hold.
TEST(a_published_slot_always_holds_its_own_expert) {
    constexpr int n_layers = 3, n_experts = 12, n_used = 3;
    for (unsigned seed = 0; seed < 60; ++seed) {
        std::mt19937 random(seed);
        const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
        const ExpertPolicy::Shape shape{n_experts, n_used, {0, 1, 0}, {below(25), below(13)}};
        ExpertPolicy policy(shape, {static_cast<PolicyKind>(seed % 3), 8, 0.5});
        std::vector<int> slots[] = {std::vector(shape.slots_of_pool[0], -1), std::vector(shape.slots_of_pool[1], -1)};
        const auto slot = [&](int layer, int index) -> int& { return slots[shape.pool_of_layer[layer]].at(index); };
        std::deque<ExpertPolicy::Promotion> copies;
        std::vector<int32_t> experts(n_experts);
        std::iota(experts.begin(), experts.end(), 0);

        int64_t hits = 0;
        for (int step = 0; step < 200; ++step) {
            for (int layer = 0; layer < n_layers; ++layer) {
                std::swap(experts[below(n_used)], experts[below(n_experts)]);
                policy.see(layer, std::span(experts).first(n_used));
                for (int i = 0; i < n_experts; ++i) {
                    const int index = policy.slot_of(layer, experts[i]);
                    if (index == ExpertPolicy::none) continue;
                    CHECK(slot(layer, index) == layer * n_experts + experts[i], "seed ", seed);
                    hits += i < n_used;
                }
            }
            const int budget = below(4);
            const auto promotions = policy.propose(budget);
            CHECK(std::ssize(promotions) <= budget);
            for (const auto& promotion : promotions) {
                const int evicted =
                    promotion.evicted < 0 ? -1 : promotion.evicted_layer * n_experts + promotion.evicted;
                CHECK(std::exchange(slot(promotion.layer, promotion.slot), -2) == evicted, "seed ", seed);
                copies.push_back(promotion);
            }
            for (; !copies.empty() && below(3) > 0; copies.pop_front()) {
                const auto& copy = copies.front();
                const bool fails = below(8) == 0;
                fails ? policy.cancel(copy) : policy.publish(copy);
                slot(copy.layer, copy.slot) = fails ? -1 : copy.layer * n_experts + copy.expert;
            }
        }
        CHECK(policy.counts().hits == hits && policy.counts().misses == 200 * n_layers * n_used - hits);
    }
}
