#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "sampling/candidate.h"

namespace llama::sampling {

// A whole vocabulary's logits, read where they lie. They are cut into blocks: a block is copied only when it is
// edited, and a search skips every block whose peak is too low. The logits may hold NaNs; no peak is one.
class LogitBlocks {
public:
    static constexpr size_t block_size = 128;

    void borrow(std::span<const float> logits);

    size_t size() const { return size_; }
    size_t n_blocks() const { return blocks_.size(); }
    std::span<const float> block(size_t i) const { return {blocks_[i], std::min(block_size, size_ - i * block_size)}; }
    std::span<float> edit_block(size_t i);
    float& edit(size_t token) { return edit_block(token / block_size)[token % block_size]; }

    // Each block's highest logit.
    std::span<const float> peaks();

    // Visits a block's candidates whose logit is `floor` or more, in order.
    template <class Visit>
    void scan_block(size_t i, float floor, Visit&& visit) const {
        // Gathered without a branch, which would be mispredicted where about half pass.
        const std::span<const float> logits = block(i);
        uint32_t passed[block_size];
        size_t count = 0;
        for (uint32_t j = 0; j < logits.size(); ++j) {
            passed[count] = j;
            count += (logits[j] >= floor) | (floor == impossible);
        }
        for (const uint32_t j : std::span(passed, count))
            visit(Candidate{static_cast<Token>(i * block_size + j), without_nan(logits[j])});
    }

private:
    size_t size_ = 0;
    std::vector<const float*> blocks_; // into the borrowed logits or into edited_
    std::vector<float> edited_;
    std::vector<float> peaks_; // empty while out of date
};

} // namespace llama::sampling
