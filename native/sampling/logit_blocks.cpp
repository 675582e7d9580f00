#include "sampling/logit_blocks.h"

#include <array>
#include <numeric>

namespace llama::sampling {
namespace {

// Compilers do not vectorize a float reduction, but they do this one, which is written lane by lane.
float peak_of_full_block(const float* logits) {
    constexpr size_t lanes = 8;
    float peaks[lanes];
#pragma GCC unroll 1
    for (size_t lane = 0; lane < lanes; ++lane) {
        float peak = impossible;
#pragma GCC unroll 16
        for (size_t i = 0; i < LogitBlocks::block_size; i += lanes) peak = higher(peak, logits[i + lane]);
        peaks[lane] = peak;
    }
    return std::accumulate(peaks + 1, peaks + lanes, peaks[0], higher);
}

float peak_of(std::span<const float> block) {
    if (block.size() == LogitBlocks::block_size) return peak_of_full_block(block.data());
    return std::accumulate(block.begin(), block.end(), impossible, higher);
}

} // namespace

uint32_t LogitBlocks::mask_at_least(std::span<const float> logits, float floor) {
    // A table, because baseline x86-64 cannot shift each lane by its own amount.
    static constexpr auto bits = [] {
        std::array<uint32_t, mask_size> table{};
        for (size_t i = 0; i < mask_size; ++i) table[i] = uint32_t{1} << i;
        return table;
    }();
    if (floor == impossible) return UINT32_MAX >> (mask_size - logits.size()); // NaNs too
    uint32_t mask = 0;
    for (size_t i = 0; i < logits.size(); ++i) mask |= bits[i] & -static_cast<uint32_t>(logits[i] >= floor);
    return mask;
}

void LogitBlocks::borrow(std::span<const float> logits) {
    blocks_.resize((logits.size() + block_size - 1) / block_size);
    for (size_t i = 0; i < blocks_.size(); ++i) blocks_[i] = logits.data() + i * block_size;
    size_ = logits.size();
    peaks_.clear();
}

std::span<float> LogitBlocks::edit_block(size_t i) {
    if (edited_.size() < size_) edited_.resize(size_);
    const std::span<const float> current = block(i);
    float* const copy = edited_.data() + i * block_size;
    if (current.data() != copy) std::ranges::copy(current, copy);
    blocks_[i] = copy;
    peaks_.clear();
    return {copy, current.size()};
}

std::span<const float> LogitBlocks::peaks() {
    if (peaks_.empty()) {
        peaks_.resize(n_blocks());
        for (size_t i = 0; i < n_blocks(); ++i) peaks_[i] = peak_of(block(i));
    }
    return peaks_;
}

} // namespace llama::sampling
