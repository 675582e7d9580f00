#pragma once

#include <cstdint>
#include <optional>

namespace llama::sampling {

// Counter-based random bits: a pure function of the seed, the step, the draws made in that step, and an index.
class Random {
public:
    // With no seed, it takes one from the system, now and at each reset.
    explicit Random(std::optional<uint32_t> seed) : fixed_seed_(seed) { reset(); }

    uint32_t seed() const { return seed_; }
    uint64_t bits(uint64_t index) const { return split_mix(key_, index); }

    void advance() { go_to(step_ + 1, 0); }
    void finish_draw() { go_to(step_, draws_ + 1); }
    void reset();

private:
    // Output number `index` of SplitMix64 (Steele, Lea and Flood) started from `state`.
    static uint64_t split_mix(uint64_t state, uint64_t index) {
        uint64_t z = state + (index + 1) * 0x9E3779B97F4A7C15;
        z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
        z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
        return z ^ (z >> 31);
    }

    void go_to(uint64_t step, uint64_t draws);

    std::optional<uint32_t> fixed_seed_;
    uint32_t seed_ = 0;
    uint64_t step_ = 0;
    uint64_t draws_ = 0;
    uint64_t key_ = 0;
};

} // namespace llama::sampling
