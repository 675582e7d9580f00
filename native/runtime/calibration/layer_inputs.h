#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "quant/feedback/feedback.h"
#include "runtime/calibration/reader.h"

namespace llama {

// The vectors that some matrices were all multiplied by.
struct SharedInputs {
    int n_columns;
    std::vector<std::vector<feedback::Input>> by_expert;

    // The mean square of the error that rounding them to eight bits adds, in blocks of this size.
    double rounding_noise(int block_size) const;
};

// What a layer's products took in. The vectors themselves are kept: for wide matrices and for many experts, they take
// less room than their outer products would.
class LayerInputs {
public:
    // Takes the passage through the layer.
    LayerInputs(const Reader& reader, Passage& passage, int layer);

    // Null if nothing was multiplied by that tensor, in the shape that it is stored in.
    const SharedInputs* find(const gguf::TensorInfo& tensor) const;

private:
    void add(const op::MatMul& op, int expert, const float* input);
    const uint16_t* store(std::span<const float> input);

    std::map<const op::MatMul*, SharedInputs> products_;
    std::map<std::string, const SharedInputs*> by_matrix_;
    std::deque<Buffer> slabs_;
    size_t slab_used_ = 0;             // values
    std::span<const uint16_t> latest_; // which several experts may take in
    std::vector<uint16_t> narrowed_;
};

} // namespace llama
