#include <numeric>

#include "capi/context_handle.h"
#include "runtime/route_replay.h"

using namespace llama;
using namespace llama::capi;

namespace {

RouteSteps steps_of(const llama_routes& routes, const bool* is_prompt) {
    check_reserved(routes);
    if (routes.n_layers < 1 || routes.n_used < 1 || routes.n_steps < 1 || routes.n_tokens < routes.n_steps)
        fail(Status::invalid_argument, "routes need at least one layer, choice and step, and a token for each step");
    if (static_cast<size_t>(routes.n_tokens) > RouteRecorder::most_choices / routes.n_layers / routes.n_used)
        fail(Status::invalid_argument, "at most ", RouteRecorder::most_choices, " choices of experts can be replayed");
    const std::span sizes(not_null(routes.step_sizes, "step_sizes"), routes.n_steps);
    if (std::ranges::min(sizes) < 1 || std::accumulate(sizes.begin(), sizes.end(), int64_t{0}) != routes.n_tokens)
        fail(Status::invalid_argument, "step_sizes must be above 0, and add up to n_tokens");
    return {sizes, {not_null(is_prompt, "is_prompt"), sizes.size()}, not_null(routes.experts, "experts")};
}

ExpertPolicy::Shape cache_shape(const llama_routes& routes, const llama_replay_params& params) {
    if (params.n_slots < 0 || params.n_slots > routes.n_experts)
        fail(Status::invalid_argument, "a layer of ", routes.n_experts, " experts cannot have ", params.n_slots,
             " slots");
    if (!params.shared)
        return ExpertPolicy::Shape::by_layer(routes.n_experts, routes.n_used,
                                             std::vector(routes.n_layers, params.n_slots));
    const int64_t n_slots = std::min<int64_t>(int64_t{params.n_slots} * routes.n_layers, INT32_MAX);
    return {routes.n_experts, routes.n_used, std::vector(routes.n_layers, 0), {static_cast<int>(n_slots)}};
}

ExpertPolicy::Kind policy_kind(uint32_t id) {
    switch (id) {
    case LLAMA_EXPERT_POLICY_FREQUENCY:
    case LLAMA_EXPERT_POLICY_OPTIMUM: return ExpertPolicy::Kind::frequency;
    case LLAMA_EXPERT_POLICY_LRU: return ExpertPolicy::Kind::lru;
    case LLAMA_EXPERT_POLICY_STATIC: return ExpertPolicy::Kind::fixed;
    default: fail(Status::invalid_argument, "there is no expert policy ", id);
    }
}

} // namespace

llama_status llama_set_route_recording(llama_context* ctx, bool on, bool early) {
    return guard_status([&] {
        Context& context = idle(ctx);
        context.routes.reset();
        if (on) context.routes.emplace(context.graph(), early);
    });
}

llama_status llama_get_routes(const llama_context* ctx, llama_routes* out) {
    return guard_status([&] {
        const std::optional<RouteRecorder>& recorder = live(ctx).context.routes;
        if (!recorder)
            fail(Status::invalid_argument, "the context is not recording: call llama_set_route_recording first");
        const RouteRecord& record = recorder->record();
        *not_null(out, "out") = {
            .n_layers = record.n_layers,
            .n_experts = record.n_experts,
            .n_used = record.n_used,
            .n_tokens = std::ssize(record.tokens),
            .n_steps = std::ssize(record.step_sizes),
            .step_sizes = record.step_sizes.data(),
            .tokens = record.tokens.data(),
            .experts = record.experts.data(),
            .early = recorder->guesses() ? record.early.data() : nullptr,
            .expert_bytes = record.expert_bytes.data(),
            .other_bytes = record.other_bytes,
            .reserved = {},
        };
    });
}

llama_replay_params llama_replay_default_params(void) {
    const ExpertPolicy::Options options;
    return {LLAMA_EXPERT_POLICY_FREQUENCY, 0, false, -1, -1, options.memory, options.margin, {}};
}

llama_status llama_replay_routes(const llama_routes* routes, const bool* is_prompt, llama_replay_params params,
                                 llama_replay_counts* out) {
    return guard_status([&] {
        check_reserved(params);
        not_null(out, "out");
        const RouteSteps steps = steps_of(*not_null(routes, "routes"), is_prompt);
        const uint32_t id = id_of(params.policy);
        // The optimum takes only its shape, which it checks.
        ExpertPolicy policy(cache_shape(*routes, params), {policy_kind(id), params.memory, params.margin});
        const auto limit = [](int32_t budget) { return budget < 0 ? ExpertPolicy::unlimited : budget; };
        const std::vector<StepCounts> counts =
            id == LLAMA_EXPERT_POLICY_OPTIMUM
                ? replay_optimum(steps, policy.shape())
                : replay_policy(steps, policy, {limit(params.budget), limit(params.prompt_budget)});
        for (const auto& [hits, misses, promotions] : counts) *out++ = {hits, misses, promotions};
    });
}
