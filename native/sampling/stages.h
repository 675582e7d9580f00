// The built-in stages. docs/sampling.md states what each does. A parameter out of range throws.
#pragma once

#include "sampling/stage.h"

namespace llama::sampling {

std::unique_ptr<Stage> greedy();
// With no seed, it draws one now and at each reset.
std::unique_ptr<Stage> dist(std::optional<uint32_t> seed);

std::unique_ptr<Stage> top_k(int32_t k);
std::unique_ptr<Stage> top_p(float p, size_t min_keep);
std::unique_ptr<Stage> min_p(float p, size_t min_keep);
std::unique_ptr<Stage> temperature(float t);

struct PenaltyOptions {
    int32_t last_n; // -1: all
    float repeat;
    float frequency;
    float presence;
};

std::unique_ptr<Stage> penalties(const PenaltyOptions& options);

} // namespace llama::sampling
