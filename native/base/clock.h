#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace llama {

inline int64_t now_us() {
    using namespace std::chrono;
    return duration_cast<microseconds>(steady_clock::now().time_since_epoch()).count();
}

double seconds_for(const auto& work) {
    using namespace std::chrono;
    const auto start = steady_clock::now();
    work();
    return duration<double>(steady_clock::now() - start).count();
}

// Of the run that was disturbed least. It is above 0, so that a rate may be made from it.
double least_seconds_for(int n_runs, const auto& work) {
    double least = seconds_for(work);
    for (int run = 1; run < n_runs; ++run) least = std::min(least, seconds_for(work));
    return std::max(least, 1e-6);
}

} // namespace llama
