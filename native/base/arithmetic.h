#pragma once

namespace llama {

template <class T>
constexpr T divide_up(T value, T divisor) {
    return (value + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T value, T multiple) {
    return divide_up(value, multiple) * multiple;
}

} // namespace llama
