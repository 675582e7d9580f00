#pragma once

#include <algorithm>
#include <cstddef>

namespace llama::gpu {

// How many of a layer's missed experts the device should read over the link, while the host runs the rest. That depends
// on both sides' speeds and on the batch, so it settles by trial where the device is the later in a quarter of layers.
class FetchShare {
public:
    size_t of(size_t n_missed) const { return static_cast<size_t>(share_ * static_cast<double>(n_missed)); }

    // How long the host took over a layer, and how long it then waited for the device. No wait is free.
    void note(double host_seconds, double waited_seconds) {
        const bool was_late = waited_seconds > 10e-6 + 0.1 * host_seconds;
        share_ = std::clamp(share_ + (was_late ? -3 * step : step), 0.0, most);
    }

private:
    static constexpr double most = 0.6, step = 0.003;

    double share_ = most;
};

} // namespace llama::gpu
