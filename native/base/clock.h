#pragma once

#include <chrono>
#include <cstdint>

namespace llama {

inline int64_t now_us() {
    using namespace std::chrono;
    return duration_cast<microseconds>(steady_clock::now().time_since_epoch()).count();
}

} // namespace llama
