// The stages that divide the logits by a temperature.
#include "sampling/checks.h"
#include "sampling/softmax.h"
#include "sampling/stages.h"

namespace llama::sampling {
namespace {

void divide_logits(Candidates& candidates, float t) {
    if (t == 1) return;
    const float best = candidates.best().logit;
    // Logits that all became infinite would tie, which is the opposite of what so low a temperature asks for.
    if (t <= 0 || (std::isfinite(best) && !std::isfinite(best / t))) return candidates.keep_best(1);
    candidates.rescale([t](float logit) { return logit / t; });
}

class Temperature : public CopyableStage<Temperature> {
public:
    explicit Temperature(float t) : t_(t) { check_finite("the temperature", t); }

    const char* name() const override { return "temp"; }
    void apply(Candidates& candidates) override { divide_logits(candidates, t_); }

private:
    float t_;
};

class DynamicTemperature : public CopyableStage<DynamicTemperature> {
public:
    DynamicTemperature(float t, float delta, float exponent) : t_(t), delta_(delta), exponent_(exponent) {
        check_finite("the temperature", t);
        check_finite("the temperature's range", t + delta);
        check_finite("the temperature's exponent", exponent);
        if (exponent < 0) fail(Status::invalid_argument, "the temperature's exponent cannot be negative: ", exponent);
    }

    const char* name() const override { return "temp-ext"; }
    void apply(Candidates& candidates) override {
        if (delta_ <= 0) return divide_logits(candidates, t_);
        size_t n_possible = 0;
        candidates.for_each_run([&](std::span<const float> logits) {
            n_possible += std::ranges::count_if(logits, [](float logit) { return logit > impossible; });
        });
        if (n_possible < 2) return;
        const double evenness = Softmax(candidates).entropy(candidates) / natural_log(static_cast<double>(n_possible));
        const double rise = natural_exp(exponent_ * natural_log(std::clamp(evenness, 1e-300, 1.0)));
        const double lowest = std::max(0.0f, t_ - delta_), highest = t_ + delta_;
        divide_logits(candidates, static_cast<float>(lowest + (highest - lowest) * rise));
    }

private:
    float t_;
    float delta_;
    float exponent_;
};

} // namespace

std::unique_ptr<Stage> temperature(float t) { return std::make_unique<Temperature>(t); }

std::unique_ptr<Stage> dynamic_temperature(float t, float delta, float exponent) {
    return std::make_unique<DynamicTemperature>(t, delta, exponent);
}

} // namespace llama::sampling
