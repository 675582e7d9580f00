#include <algorithm>
#include <numeric>

#include "backends/reference/pass.h"

namespace llama::reference {

void run(const op::Route& op, const Pass& pass) {
    for (int t = 0; t < pass.rows(op.logits).count; ++t) {
        const float* logits = pass.rows(op.logits)[t];
        std::vector<double> shares(logits, logits + op.logits.width);
        softmax(shares);

        std::vector<int> candidates(op.logits.width);
        std::iota(candidates.begin(), candidates.end(), 0);
        double chosen_total = 0;
        for (int choice = 0; choice < op.experts.width; ++choice) {
            const auto best = std::ranges::max_element(candidates, {}, [&](int e) { return logits[e]; });
            pass.rows(op.experts)[t][choice] = static_cast<float>(*best);
            chosen_total += shares[*best];
            candidates.erase(best);
        }
        for (int choice = 0; choice < op.experts.width; ++choice) {
            const double share = shares[static_cast<int>(pass.rows(op.experts)[t][choice])];
            pass.rows(op.shares)[t][choice] = static_cast<float>(op.normalize ? share / chosen_total : share);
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
