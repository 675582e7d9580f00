#pragma once

#include "target.h"

namespace llama::fuzz {

// Calls on one chain of stages.
class SamplerCalls {
public:
    explicit SamplerCalls(const llama_vocab* vocab);

    void call(Choices& choose);

private:
    llama_sampler* new_stage(Choices& choose) const;
    std::vector<float> some_logits(Choices& choose) const;
    void sample(Choices& choose);
    void apply(Choices& choose);

    const llama_vocab* const vocab_;
    const int n_vocab_;
    llama_sampler_ptr chain_;
    llama_sampler* freed_ = nullptr;
};

} // namespace llama::fuzz
