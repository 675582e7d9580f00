#pragma once

#include "runtime/calibration/layer_inputs.h"

namespace llama {

struct EncodingJob {
    const gguf::TensorInfo* tensor;
    Type type;
};

struct EncodedTogether {
    std::vector<EncodedTensor> tensors; // one for each job
    std::vector<float> importance;      // [expert][column], after feedback
};

// Encodes matrices that share their inputs, with error feedback, to types that have a rounder. With no inputs,
// it rounds plainly. A table that is `looked_up` as well must keep each weight near, whatever its inputs are.
EncodedTogether encode_together(std::span<const EncodingJob> jobs, const SharedInputs* inputs, bool looked_up,
                                Workers& workers);

} // namespace llama
