// Top-p without sorting: a histogram finds the narrow band of logits where the mass reaches p, and selection finds
// the token within that band.
#include <array>

#include "sampling/checks.h"
#include "sampling/stages.h"
#include "sampling/weights.h"

namespace llama::sampling {
namespace {

constexpr int bands_per_unit = 16;
using Histogram = std::array<uint64_t, static_cast<size_t>(Weights::max_gap) * bands_per_unit + 1>;

int band_at(float gap) { return static_cast<int>(gap * bands_per_unit); }

// The mass in each band of logits, from the best down.
Histogram weigh_bands(const Candidates& candidates, const Weights& weights) {
    Histogram mass{};
    candidates.for_each_run([&](std::span<const float> logits) {
        float gaps[Candidates::run_size], shares[Candidates::run_size];
        int bands[Candidates::run_size];
        // One step a loop: joined, they compile to branches and do not vectorize.
        for (size_t i = 0; i < logits.size(); ++i) gaps[i] = without_nan(logits[i]);
        for (size_t i = 0; i < logits.size(); ++i) gaps[i] = weights.gap(gaps[i]);
        for (size_t i = 0; i < logits.size(); ++i) {
            shares[i] = weights.at_gap(gaps[i]);
            bands[i] = band_at(gaps[i]);
        }
        for (size_t i = 0; i < logits.size(); ++i) mass[bands[i]] += Weights::whole(shares[i]);
    });
    return mass;
}

// The candidate at which the mass, taken in rank order, reaches `needed`.
Candidate reaching(std::span<Candidate> pool, uint64_t needed, const Weights& weights) {
    while (pool.size() > 1) {
        const size_t half = pool.size() / 2;
        std::nth_element(pool.begin(), pool.begin() + half, pool.end(), ranks_before);
        uint64_t mass = 0;
        for (const Candidate& candidate : pool.first(half)) mass += weights.of(candidate.logit);
        if (mass >= needed) {
            pool = pool.first(half);
        } else {
            pool = pool.subspan(half);
            needed -= mass;
        }
    }
    return pool.front();
}

class TopP : public CopyableStage<TopP> {
public:
    TopP(float p, size_t min_keep) : p_(as_probability("top_p", p)), min_keep_(min_keep) {}

    const char* name() const override { return "top-p"; }
    void apply(Candidates& candidates) override {
        if (p_ == 1) return;
        candidates.keep_through(last_of_nucleus(candidates), min_keep_);
        candidates.promise_order();
        candidates.promise_probabilities();
    }

private:
    Candidate last_of_nucleus(Candidates& candidates) {
        const float best_logit = candidates.best().logit;
        const Weights weights(best_logit, candidates.size());
        const Histogram mass = weigh_bands(candidates, weights);

        uint64_t total = 0;
        for (const uint64_t band_mass : mass) total += band_mass;
        auto needed = static_cast<uint64_t>(std::ceil(static_cast<double>(total) * p_));
        int band = 0;
        while (mass[band] < needed) needed -= mass[band++];

        band_members_.clear();
        band_members_.reserve(candidates.size());
        const float floor = best_logit - static_cast<float>(band + 2) / bands_per_unit; // one more, for rounding
        candidates.for_each(floor, [&](const Candidate& candidate) {
            if (band_at(weights.gap(candidate.logit)) == band) band_members_.push_back(candidate);
        });
        return reaching(band_members_, needed, weights);
    }

    float p_;
    size_t min_keep_;
    std::vector<Candidate> band_members_;
};

} // namespace

std::unique_ptr<Stage> top_p(float p, size_t min_keep) { return std::make_unique<TopP>(p, min_keep); }

} // namespace llama::sampling
