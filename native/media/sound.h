#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/arithmetic.h"
#include "base/thread_pool.h"

namespace llama::media {

// Mono, from -1 to 1.
struct Sound {
    static constexpr int min_rate = 1000, max_rate = 768'000, max_seconds = 3600;

    std::span<const float> samples;
    int rate;

    int64_t length_at(int other_rate) const { return divide_up<int64_t>(std::ssize(samples) * other_rate, rate); }
};

// It keeps 91% of the band that both rates can hold as it is, and lets nothing through from above that band.
std::vector<float> resampled(Sound sound, int rate, ThreadPool& threads);

} // namespace llama::media
