#pragma once

#include <functional>
#include <string>

#include "model/quantize/plan.h"

namespace llama {

struct QuantizeRun {
    int n_threads = 1;
    bool keep_split = false;             // write as many parts as the model has, with the path as their prefix
    std::function<void(float)> progress; // called on this thread with 0 to 1; it may throw to cancel
    // Is asked for each tensor in turn, and may give all its bytes, which must last until it is asked again.
    std::function<std::span<const std::byte>(const QuantizePlan::Step&)> encoded = {};
};

// Throws if a row's values are not finite.
void check_row(const gguf::TensorInfo& tensor, size_t row, std::span<const float> values, bool allow_infinity = false);

// Carries out a plan, a slice of a tensor at a time. The output appears whole or not at all, and its bytes do not
// depend on the number of threads.
void quantize(const gguf::File& model, const QuantizePlan& plan, const std::string& path, const QuantizeRun& run);

} // namespace llama
