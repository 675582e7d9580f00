#pragma once

#include <optional>

#include "media/media.h"
#include "runtime/batch.h"

namespace llama {

// Which of a batch's tokens are the vectors of media, and where RoPE is to take each token to be.
class MediaRows {
public:
    // Throws unless each vector is in its place, and has the rest of its part if it sees that.
    void locate(const Batch& batch, std::span<const int32_t> positions);
    bool empty() const { return spots_.empty(); }

    // A micro-batch has either tokens or one part's vectors. This is where the one that starts at `begin` must end.
    int end_of(const Batch& batch, int begin) const;
    const media::Part* part_at(int index) const {
        return empty() || !spots_[index].stretch ? nullptr : &spots_[index].stretch->part;
    }
    // From that token on, encoded now unless they were before.
    const float* vectors_at(int index, media::Runner& runner) const;

    // For a multi-section RoPE. A grid of vectors takes only as many of its positions as its longer side has, so
    // what follows lags. Returns each row's lag, or none if all are 0.
    std::span<const int32_t> place_on_axes(MicroBatch& micro_batch, int begin, std::span<const int32_t> sequences,
                                           const Memory& memory);

private:
    struct Spot {
        const media::Media* media = nullptr;
        const media::Media::Stretch* stretch = nullptr;
        int row = 0;
    };

    std::vector<Spot> spots_; // for each token, if any is a vector
    std::vector<int32_t> lags_;
    std::array<std::vector<int32_t>, 3> axes_; // time, height and width
};

} // namespace llama
