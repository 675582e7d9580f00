// Which of several devices runs each op of a graph.
#pragma once

#include <bitset>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace llama::placement {

inline constexpr int max_gpus = 16;

// A device's number. The GPUs follow the host.
using Site = int;
inline constexpr Site host = 0;
// Of an op that each device repeats for itself, if it has need to.
inline constexpr Site everywhere = -1;

using SiteSet = std::bitset<max_gpus + 1>;
inline constexpr SiteSet any_site{~0ull};
constexpr SiteSet only(Site site) { return {1ull << site}; }

// A site for each op, from those that `allowed` has for it. Ops that share a cache, or a choice of experts, stay
// together, and on the host if no GPU can run one of them. What is left open goes beside its neighbours.
std::vector<Site> choose_sites(const Graph& graph, std::span<const SiteSet> allowed);

// The op's index in MemoryLayout::caches and its offset in a state, if it has them.
int* cache_of(Op& op);
size_t* state_of(Op& op);
inline const int* cache_of(const Op& op) { return cache_of(const_cast<Op&>(op)); }
inline const size_t* state_of(const Op& op) { return state_of(const_cast<Op&>(op)); }

// Whether it multiplies by the experts that each token chose.
inline bool runs_experts(const Op& op) {
    const auto* const matmul = std::get_if<op::MatMul>(&op);
    return matmul && matmul->experts;
}

} // namespace llama::placement
