#include "runtime/media_rows.h"

#include "base/arithmetic.h"
#include "base/error.h"

namespace llama {

void MediaRows::locate(const Batch& batch, std::span<const int32_t> positions) {
    spots_.clear();
    for (int i = 0; !batch.media.empty() && i < batch.n_tokens; ++i) {
        if (!batch.tokens || !media::Media::is_vector(batch.tokens[i])) continue;
        spots_.resize(batch.n_tokens);
        const int32_t seq = batch.sequences(i).front();
        for (const MediaPlace& place : batch.media) {
            const int64_t index = int64_t{positions[i]} - place.position;
            const auto* const stretch = place.seq == seq ? place.media->stretch_at(index) : nullptr;
            if (!stretch || place.media->tokens()[index] != batch.tokens[i]) continue;
            spots_[i] = {place.media, stretch, static_cast<int>(index) - stretch->first};
        }
        if (spots_[i].media) continue;
        fail(Status::invalid_argument, "token ", i,
             " is a vector of an image or a sound that has not been placed at position ", positions[i], " of sequence ",
             seq);
    }
    for (int begin = 0, end; !empty() && begin < batch.n_tokens; begin = end) {
        end = end_of(batch, begin);
        const media::Part* const part = part_at(begin);
        if (!part || !part->sees_ahead() || spots_[end - 1].row + 1 == part->n_vectors) continue;
        fail(Status::invalid_argument, "token ", end - 1, " must be followed by the rest of its image, which it sees");
    }
}

int MediaRows::end_of(const Batch& batch, int begin) const {
    if (empty()) return batch.n_tokens;
    const Spot& first = spots_[begin];
    const auto continues = [&](int i) {
        return spots_[i].stretch == first.stretch &&
               (!first.stretch || (spots_[i].row == first.row + i - begin &&
                                   std::ranges::equal(batch.sequences(i), batch.sequences(begin))));
    };
    int end = begin + 1;
    while (end < batch.n_tokens && continues(end)) ++end;
    return end;
}

const float* MediaRows::vectors_at(int index, media::Runner& runner) const {
    const Spot& spot = spots_[index];
    return spot.media->vectors(*spot.stretch, runner)[spot.row].data();
}

std::span<const int32_t> MediaRows::place_on_axes(MicroBatch& micro_batch, int begin,
                                                  std::span<const int32_t> sequences, const Memory& memory) {
    const media::Part* const part = part_at(begin);
    const int columns = part ? part->columns : 0;
    const auto lags = [&](int32_t seq) { return memory[seq].lag() > 0; };
    if (columns == 0 && std::ranges::none_of(sequences, lags)) return {};

    lags_.clear();
    for (size_t i = 0; i < sequences.size(); ++i)
        lags_.insert(lags_.end(), micro_batch.runs[i].n_rows, memory[sequences[i]].lag());
    for (auto& axis : axes_) axis.clear();
    for (size_t i = 0; i < lags_.size(); ++i) {
        const int row = columns > 0 ? spots_[begin + i].row : 0;
        const int32_t corner = micro_batch.positions[i] - lags_[i] - row;
        axes_[0].push_back(corner);
        axes_[1].push_back(corner + (columns > 0 ? row / columns : 0));
        axes_[2].push_back(corner + (columns > 0 ? row % columns : 0));
        if (columns > 0 && row + 1 == part->n_vectors)
            lags_[i] += part->n_vectors - std::max(columns, divide_up(part->n_vectors, columns));
    }
    micro_batch.axes = {axes_[0].data(), axes_[1].data(), axes_[2].data(), axes_[0].data()};
    return lags_;
}

} // namespace llama
