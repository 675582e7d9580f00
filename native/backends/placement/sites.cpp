#include "backends/placement/sites.h"

#include <bit>
#include <map>

#include "backends/gpu/backend.h"
#include "base/error.h"

namespace llama::placement {
namespace {

Site first_of(SiteSet sites) { return std::countr_zero(sites.to_ullong()); }

// For each op, the first of those that it must stay with.
std::vector<size_t> find_leaders(const Graph& graph) {
    std::map<int, size_t> by_cache, by_experts;
    std::vector<size_t> leaders;
    for (const Op& op : graph.ops) {
        size_t leader = leaders.size();
        if (const int* const cache = cache_of(op)) leader = by_cache.try_emplace(*cache, leader).first->second;
        if (runs_experts(op))
            leader = by_experts.try_emplace(std::get<op::MatMul>(op).experts.id, leader).first->second;
        leaders.push_back(leader);
    }
    return leaders;
}

// A product that is free to move is an adapter's or a draft head's, and works for what comes after it.
bool looks_ahead(const Op& op) {
    return std::holds_alternative<op::Input>(op) || std::holds_alternative<op::MatMul>(op);
}

bool is_repeated(const Op& op, SiteSet allowed) {
    return std::holds_alternative<op::KeepOutputs>(op) || (std::holds_alternative<op::RopeAngles>(op) && allowed.all());
}

} // namespace

std::vector<Site> choose_sites(const Graph& graph, std::span<const SiteSet> allowed) {
    const size_t n_ops = graph.ops.size();
    const std::vector<size_t> leaders = find_leaders(graph);
    std::vector<SiteSet> open(n_ops, any_site); // by leader
    for (size_t i = 0; i < n_ops; ++i) open[leaders[i]] &= allowed[i];
    for (size_t i = 0; i < n_ops; ++i) {
        if (!gpu::obstacle_to(graph.ops[i], graph.memory).empty()) open[leaders[i]] = only(host);
    }

    // The site of the next op that has no choice, or after the last, that one's.
    std::vector<Site> ahead;
    for (size_t i = 0; i < n_ops; ++i) {
        if (open[leaders[i]].count() == 1) ahead.resize(i + 1, first_of(open[leaders[i]]));
    }
    ahead.resize(n_ops, ahead.empty() ? host : Site{ahead.back()});

    std::vector<Site> sites(n_ops, everywhere);
    Site latest = n_ops > 0 ? ahead.front() : host;
    for (size_t i = 0; i < n_ops; ++i) {
        SiteSet& choices = open[leaders[i]];
        if (is_repeated(graph.ops[i], choices)) continue;
        if (choices.none()) fail(Status::backend, "no device has both the weights and the memory for one of the ops");
        const Site nearest = looks_ahead(graph.ops[i]) ? ahead[i] : latest;
        sites[i] = latest = choices[nearest] ? nearest : choices[ahead[i]] ? ahead[i] : first_of(choices);
        choices = only(latest);
    }
    return sites;
}

int* cache_of(Op& op) {
    return std::visit(
        [](auto& specific) -> int* {
            if constexpr (requires { specific.cache; }) return &specific.cache;
            return nullptr;
        },
        op);
}

size_t* state_of(Op& op) {
    return std::visit(
        [](auto& specific) -> size_t* {
            if constexpr (requires { specific.state; }) return &specific.state;
            if constexpr (requires { specific.heads.state; }) return &specific.heads.state;
            return nullptr;
        },
        op);
}

} // namespace llama::placement
