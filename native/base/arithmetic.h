#pragma once

namespace llama {

// Static, so that code compiled for one instruction set never lends its copy to another.
template <class T>
static constexpr T divide_up(T value, T divisor) {
    return (value + divisor - 1) / divisor;
}

template <class T>
static constexpr T round_up(T value, T multiple) {
    return divide_up(value, multiple) * multiple;
}

} // namespace llama
