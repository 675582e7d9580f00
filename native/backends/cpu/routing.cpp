#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/rows.h"

namespace llama::cpu {
namespace {

// `order` has room for an index for each expert.
void route(const op::Route& op, const float* logits, int* order, float* experts, float* shares) {
    const int n_experts = op.logits.width, n_chosen = op.experts.width;
    std::iota(order, order + n_experts, 0);
    for (int choice = 0; choice < n_chosen; ++choice) {
        int* const best =
            std::ranges::max_element(order + choice, order + n_experts, {}, [&](int e) { return logits[e]; });
        std::rotate(order + choice, best, best + 1);
        experts[choice] = static_cast<float>(order[choice]);
    }

    float total = 0;
    for (int i = 0; i < (op.normalize ? n_chosen : n_experts); ++i) {
        const float share = std::exp(logits[order[i]] - logits[order[0]]);
        if (i < n_chosen) shares[i] = share;
        total += share;
    }
    for (int choice = 0; choice < n_chosen; ++choice) shares[choice] /= total;
}

} // namespace

void run(const op::Route& op, const Workspace& workspace) {
    const ValueRows logits = workspace.rows(op.logits);
    const ValueRows experts = workspace.rows(op.experts), shares = workspace.rows(op.shares);
    workspace.scratch.prepare(op.logits.width * sizeof(int), workspace.batch.threads);
    workspace.for_each_row(logits.count, op.logits.width * op.experts.width, [&](int t, int thread) {
        route(op, logits[t], workspace.scratch.of<int>(thread), experts[t], shares[t]);
    });
}

void run(const op::MixExperts& op, const Workspace& workspace) {
    const ValueRows results = workspace.rows(op.results), shares = workspace.rows(op.shares);
    const ValueRows residual = workspace.rows(op.residual), out = workspace.rows(op.out);
    workspace.for_each_row(out.count, op.results.width, [&](int t, int) {
        workspace.kernels.mix(results[t], shares[t], op.shares.width, op.scale, residual[t], op.out.width, out[t]);
    });
}

} // namespace llama::cpu
