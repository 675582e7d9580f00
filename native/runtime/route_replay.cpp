#include "runtime/route_replay.h"

#include <set>

#include "base/error.h"

namespace llama {
namespace {

// Calls visit(step, layer, routes) for each layer of each step, and then end(step).
void walk_steps(const RouteSteps& steps, const ExpertPolicy::Shape& shape, const auto& visit, const auto& end) {
    const size_t n_layers = shape.pool_of_layer.size(), n_used = shape.n_used;
    std::vector<int32_t> routes;
    for (size_t step = 0, first = 0; step < steps.sizes.size(); first += steps.sizes[step++]) {
        for (size_t layer = 0; layer < n_layers; ++layer) {
            routes.clear();
            for (size_t token = first; token < first + steps.sizes[step]; ++token) {
                const int16_t* const chosen = steps.experts + (token * n_layers + layer) * n_used;
                if (*chosen >= 0) routes.insert(routes.end(), chosen, chosen + n_used);
            }
            visit(step, static_cast<int>(layer), routes);
        }
        end(step);
    }
}

// One step's use of one expert, which a hit would have kept since its last.
struct ExpertUse {
    uint32_t step;
    int layer;
    uint32_t next = 0; // the index of its next use, if there is one
    bool is_hit = false;
};

std::vector<ExpertUse> list_uses(const RouteSteps& steps, const ExpertPolicy::Shape& shape) {
    std::vector<ExpertUse> uses;
    std::vector<int64_t> latest(shape.pool_of_layer.size() * shape.n_experts, -1);
    const auto visit = [&](size_t step, int layer, std::span<const int32_t> routes) {
        for (const int32_t expert : routes) {
            if (expert < 0 || expert >= shape.n_experts) fail(Status::invalid_argument, "there is no expert ", expert);
            int64_t& last = latest[layer * shape.n_experts + expert];
            if (last >= 0 && uses[last].step == step) continue;
            if (last >= 0) uses[last].next = static_cast<uint32_t>(uses.size());
            last = std::ssize(uses);
            uses.push_back({static_cast<uint32_t>(step), layer});
        }
    };
    walk_steps(steps, shape, visit, [](size_t) {});
    return uses;
}

} // namespace

std::vector<StepCounts> replay_policy(const RouteSteps& steps, ExpertPolicy& policy, PromotionBudgets budgets) {
    const size_t n_layers = policy.shape().pool_of_layer.size();
    std::vector<StepCounts> counts(steps.sizes.size() * n_layers);
    const auto visit = [&](size_t step, int layer, std::span<const int32_t> routes) {
        const ExpertPolicy::Counts before = policy.counts();
        steps.is_prompt[step] ? policy.seed(layer, routes) : policy.see(layer, routes);
        counts[step * n_layers + layer] = {static_cast<int32_t>(policy.counts().hits - before.hits),
                                           static_cast<int32_t>(policy.counts().misses - before.misses)};
    };
    walk_steps(steps, policy.shape(), visit, [&](size_t step) {
        for (const auto& promotion :
             policy.propose(steps.is_prompt[step] ? budgets.after_prompt : budgets.after_step)) {
            policy.publish(promotion);
            ++counts[step * n_layers + promotion.layer].promotions;
        }
    });
    return counts;
}

// A pool holds the next uses of its experts, and gives up the farthest. Nothing is gained by holding one for a prompt.
std::vector<StepCounts> replay_optimum(const RouteSteps& steps, const ExpertPolicy::Shape& shape) {
    std::vector<ExpertUse> uses = list_uses(steps, shape);
    std::vector<std::set<uint32_t>> pools(shape.slots_of_pool.size());
    for (size_t first = 0, end = 0; first < uses.size(); first = end) {
        for (; end < uses.size() && uses[end].step == uses[first].step; ++end)
            uses[end].is_hit = pools[shape.pool_of_layer[uses[end].layer]].erase(static_cast<uint32_t>(end));
        for (const ExpertUse& use : std::span(uses).subspan(first, end - first)) {
            if (use.next == 0 || steps.is_prompt[uses[use.next].step]) continue;
            const int pool = shape.pool_of_layer[use.layer];
            pools[pool].insert(use.next);
            if (std::ssize(pools[pool]) > shape.slots_of_pool[pool]) pools[pool].erase(std::prev(pools[pool].end()));
        }
    }

    const size_t n_layers = shape.pool_of_layer.size();
    std::vector<StepCounts> counts(steps.sizes.size() * n_layers);
    for (const ExpertUse& use : uses) {
        StepCounts& own = counts[use.step * n_layers + use.layer];
        if (!steps.is_prompt[use.step]) ++(use.is_hit ? own.hits : own.misses);
        own.promotions += !use.is_hit && use.next != 0 && uses[use.next].is_hit;
    }
    return counts;
}

} // namespace llama
