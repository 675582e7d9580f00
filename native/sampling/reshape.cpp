// The stages that need no more than the order of the logits and the best of them.
#include "sampling/checks.h"
#include "sampling/portable_math.h"
#include "sampling/stages.h"

namespace llama::sampling {
namespace {

class TopK : public CopyableStage<TopK> {
public:
    explicit TopK(int32_t k) : k_(k) {}

    const char* name() const override { return "top-k"; }
    void apply(Candidates& candidates) override {
        if (k_ > 0) candidates.keep_best(k_);
    }

private:
    int32_t k_;
};

class MinP : public CopyableStage<MinP> {
public:
    MinP(float p, size_t min_keep) : p_(as_probability("min_p", p)), min_keep_(min_keep) {}

    const char* name() const override { return "min-p"; }
    void apply(Candidates& candidates) override {
        if (p_ == 0) return;
        const float floor = candidates.best().logit + static_cast<float>(natural_log(p_));
        candidates.keep_through({std::numeric_limits<Token>::max(), floor}, min_keep_);
    }

private:
    float p_;
    size_t min_keep_;
};

class Temperature : public CopyableStage<Temperature> {
public:
    explicit Temperature(float t) : t_(t) { check_finite("the temperature", t); }

    const char* name() const override { return "temp"; }
    void apply(Candidates& candidates) override {
        if (t_ == 1) return;
        if (t_ <= 0 || overflows(candidates.best().logit)) return candidates.keep_best(1);
        candidates.rescale([t = t_](float logit) { return logit / t; });
    }

private:
    // Logits that all became infinite would tie, which is the opposite of what so low a temperature asks for.
    bool overflows(float logit) const { return std::isfinite(logit) && !std::isfinite(logit / t_); }

    float t_;
};

} // namespace

std::unique_ptr<Stage> top_k(int32_t k) { return std::make_unique<TopK>(k); }

std::unique_ptr<Stage> min_p(float p, size_t min_keep) { return std::make_unique<MinP>(p, min_keep); }

std::unique_ptr<Stage> temperature(float t) { return std::make_unique<Temperature>(t); }

} // namespace llama::sampling
