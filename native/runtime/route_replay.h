// Runs recorded routes through a cache of experts, with no model and no device.
#pragma once

#include "graph/expert_policy.h"

namespace llama {

struct RouteSteps {
    std::span<const int32_t> sizes; // in tokens
    std::span<const bool> is_prompt;
    const int16_t* experts; // [token][layer][choice], negative where a layer did not run
};

// Of one layer in one step.
struct StepCounts {
    int32_t hits = 0, misses = 0, promotions = 0;
};

struct PromotionBudgets {
    int after_step, after_prompt;
};

// Both return [step][layer].
std::vector<StepCounts> replay_policy(const RouteSteps& steps, ExpertPolicy& policy, PromotionBudgets budgets);
// Belady's rule: the most hits that any cache can have if it takes in only experts that a step has just used.
std::vector<StepCounts> replay_optimum(const RouteSteps& steps, const ExpertPolicy::Shape& shape);

} // namespace llama
