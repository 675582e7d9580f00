// The stages that cut the candidates off at a rank or a logit.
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
        candidates.keep_from(candidates.best().logit + static_cast<float>(natural_log(p_)), min_keep_);
    }

private:
    float p_;
    size_t min_keep_;
};

} // namespace

std::unique_ptr<Stage> top_k(int32_t k) { return std::make_unique<TopK>(k); }

std::unique_ptr<Stage> min_p(float p, size_t min_keep) { return std::make_unique<MinP>(p, min_keep); }

} // namespace llama::sampling
