#include "sampling/softmax.h"

#include "base/error.h"

namespace llama::sampling {

Softmax::Softmax(Candidates& candidates)
    : best_logit_(candidates.best().logit), weights_(best_logit_, candidates.size()) {
    uint64_t total = 0;
    for_each_weight(candidates, weights_, [&](float, float weight) { total += Weights::whole(weight); });
    total_ = total;
    best_log_probability_ = natural_log(probability(best_logit_));
}

double Softmax::entropy(const Candidates& candidates) const {
    uint64_t weighted_gaps = 0;
    for_each_weight(candidates, weights_,
                    [&](float gap, float weight) { weighted_gaps += Weights::whole(gap * weight); });
    return static_cast<double>(weighted_gaps) / static_cast<double>(total_) - best_log_probability_;
}

Candidate best_possible(Candidates& candidates) {
    const Candidate best = candidates.best();
    if (best.logit == impossible)
        fail(Status::invalid_argument, "no token can be chosen: every logit is NaN or minus infinity. If the weights "
                                       "may be damaged, load them with check_tensors");
    return best;
}

float log_probabilities(std::span<const float> logits, Token token, size_t count, std::vector<Candidate>& best) {
    Candidates candidates;
    candidates.assign(logits);
    best_possible(candidates);
    const Softmax softmax(candidates);
    const auto log_of = [&](float logit) { return static_cast<float>(softmax.log_probability(without_nan(logit))); };

    best.clear();
    if (count > 0) {
        candidates.keep_best(count);
        for (const Candidate& candidate : candidates.list()) {
            const float logprob = log_of(candidate.logit);
            if (logprob > impossible) best.push_back({candidate.id, logprob, static_cast<float>(natural_exp(logprob))});
        }
    }
    return log_of(logits[token]);
}

} // namespace llama::sampling
