// The stages that choose a token.
#include <bit>
#include <numbers>

#include "base/error.h"
#include "sampling/portable_math.h"
#include "sampling/random.h"
#include "sampling/stages.h"

namespace llama::sampling {
namespace {

Candidate best_possible(Candidates& candidates) {
    const Candidate best = candidates.best();
    if (best.logit == impossible)
        fail(Status::invalid_argument, "no token can be chosen: every logit is NaN or minus infinity");
    return best;
}

class Greedy : public CopyableStage<Greedy> {
public:
    const char* name() const override { return "greedy"; }
    void apply(Candidates& candidates) override { candidates.choose(best_possible(candidates).id); }
};

// A standard Gumbel variate, -log(-log(1 - u)), where u is uniform between 0 and 1.
class GumbelNoise {
public:
    // No two variates differ by this much.
    static constexpr float range = 41;

    explicit GumbelNoise(uint64_t bits) : numerator_(bits >> 11 | 1) {}

    double value() const { return -natural_log(-natural_log(1 - static_cast<double>(numerator_) * 0x1p-53)); }
    // Far cheaper, from -log(1 - u) >= u.
    double upper_bound() const { return (std::countl_zero(numerator_) - 10) * std::numbers::ln2 + 1e-9; }

private:
    uint64_t numerator_; // of u, over 2^53
};

// Adds Gumbel noise to each logit and takes the highest, which draws from the softmax. A token's noise is keyed by
// its id. So the candidates' order does not matter, and a small change to the logits seldom changes the draw.
class Dist : public CopyableStage<Dist> {
public:
    explicit Dist(std::optional<uint32_t> seed) : random_(seed) {}

    const char* name() const override { return "dist"; }
    void accept(Token) override { random_.advance(); }
    void reset() override { random_.reset(); }
    std::optional<uint32_t> seed() const override { return random_.seed(); }

    void apply(Candidates& candidates) override {
        const Candidate best = best_possible(candidates);
        Token winner = best.id;
        double winning_score = noise_of(best.id).value();
        candidates.for_each(best.logit - GumbelNoise::range, [&](const Candidate& candidate) {
            const GumbelNoise noise = noise_of(candidate.id);
            const double gap = gap_below(best.logit, candidate.logit);
            if (noise.upper_bound() - gap < winning_score) return;
            const double score = noise.value() - gap;
            if (score > winning_score || (score == winning_score && candidate.id < winner)) {
                winner = candidate.id;
                winning_score = score;
            }
        });
        random_.finish_draw();
        candidates.choose(winner);
        candidates.promise_probabilities();
    }

private:
    GumbelNoise noise_of(Token token) const { return GumbelNoise(random_.bits(token)); }

    Random random_;
};

} // namespace

std::unique_ptr<Stage> greedy() { return std::make_unique<Greedy>(); }

std::unique_ptr<Stage> dist(std::optional<uint32_t> seed) { return std::make_unique<Dist>(seed); }

} // namespace llama::sampling
