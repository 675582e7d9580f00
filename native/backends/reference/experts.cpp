#include <algorithm>
#include <numeric>

#include "backends/reference/pass.h"

namespace llama::reference {
namespace {

// The `count` candidates with the highest ranks, best first.
std::vector<int> best_of(std::vector<int> candidates, const std::vector<double>& ranks, int count) {
    std::vector<int> chosen;
    while (std::ssize(chosen) < count) {
        const auto best = std::ranges::max_element(candidates, {}, [&](int i) { return ranks[i]; });
        chosen.push_back(*best);
        candidates.erase(best);
    }
    return chosen;
}

std::vector<int> counting(int first, int count) {
    std::vector<int> numbers(count);
    std::iota(numbers.begin(), numbers.end(), first);
    return numbers;
}

std::vector<int> open_experts(const Routing& routing, const std::vector<double>& ranks) {
    const int size = static_cast<int>(ranks.size()) / routing.n_groups;
    std::vector<double> group_ranks(routing.n_groups);
    for (int group = 0; group < routing.n_groups; ++group) {
        for (const int e : best_of(counting(group * size, size), ranks, std::min(routing.sigmoid ? 2 : 1, size))) {
            group_ranks[group] += ranks[e];
        }
    }
    std::vector<int> open;
    for (const int group : best_of(counting(0, routing.n_groups), group_ranks, routing.n_open_groups)) {
        std::ranges::copy(counting(group * size, size), std::back_inserter(open));
    }
    std::ranges::sort(open);
    return open;
}

} // namespace

void run(const op::Route& op, const Pass& pass) {
    const int n_experts = op.logits.width;
    const std::vector<float> bias = op.bias ? op.bias->decoded() : std::vector<float>(n_experts, 0);
    const std::vector<float> scales = op.expert_scales ? op.expert_scales->decoded() : std::vector<float>(n_experts, 1);
    for (int t = 0; t < pass.rows(op.logits).count; ++t) {
        const float* logits = pass.rows(op.logits)[t];
        std::vector<double> scores(logits, logits + n_experts), ranks(n_experts);
        if (!op.routing.sigmoid) softmax(scores);
        for (int e = 0; e < n_experts; ++e) {
            if (op.routing.sigmoid) scores[e] = activate(Activation::sigmoid, scores[e]);
            ranks[e] = scores[e] + bias[e];
        }

        const std::vector<int> chosen = best_of(open_experts(op.routing, ranks), ranks, op.experts.width);
        double total = op.routing.sigmoid ? 1e-20 : 0;
        for (const int e : chosen) total += scores[e];
        for (int choice = 0; choice < op.experts.width; ++choice) {
            const int e = chosen[choice];
            const double share = op.normalize ? scores[e] / total : scores[e];
            pass.rows(op.experts)[t][choice] = static_cast<float>(e);
            pass.rows(op.shares)[t][choice] = static_cast<float>(share * op.routing.scale * scales[e]);
        }
    }
}

void run(const op::MixExperts& op, const Pass& pass) {
    const ValueRows results = pass.rows(op.results), shares = pass.rows(op.shares), out = pass.rows(op.out);
    for (int t = 0; t < out.count; ++t) {
        for (int i = 0; i < op.out.width; ++i) {
            double sum = 0;
            for (int choice = 0; choice < op.shares.width; ++choice) {
                sum += static_cast<double>(shares[t][choice]) * results[t][choice * op.out.width + i];
            }
            out[t][i] = static_cast<float>(pass.at(op.residual, t, i) + op.scale * sum);
        }
    }
}

} // namespace llama::reference
