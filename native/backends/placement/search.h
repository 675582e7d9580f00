#pragma once

namespace llama::placement {

// The largest count up to `most` that passes, if fewer always would. It is 0 or has been tried.
int largest(int most, const auto& passes) {
    int low = 0;
    for (int count = most; low < most; count = most - (most - low) / 2) {
        if (passes(count)) {
            low = count;
        } else {
            most = count - 1;
        }
    }
    return low;
}

} // namespace llama::placement
