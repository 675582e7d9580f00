// Whisper's log-mel spectrogram.
#pragma once

#include "base/thread_pool.h"
#include "media/rows.h"

namespace llama::media::mel {

inline constexpr int sample_rate = 16'000;
inline constexpr int frame_size = 400;
inline constexpr int hop = 160; // the samples from one frame to the next
inline constexpr int max_bins = 256;

// A row for each frame of the samples, and of the silence that fills them up to `n_frames`, which is at least 2.
// Levels more than 80 dB below the highest are raised to that.
Rows spectrogram(std::span<const float> samples, int n_frames, int n_bins, ThreadPool& threads);

} // namespace llama::media::mel
