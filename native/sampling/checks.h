// Checks on stages' parameters.
#pragma once

#include <cmath>

#include "base/error.h"

namespace llama::sampling {

inline void check_finite(const char* name, float value) {
    if (!std::isfinite(value)) fail(Status::invalid_argument, name, " must be finite, not ", value);
}

inline void check_probability(const char* name, float value) {
    if (!(value >= 0 && value <= 1)) fail(Status::invalid_argument, name, " must be from 0 to 1, not ", value);
}

} // namespace llama::sampling
