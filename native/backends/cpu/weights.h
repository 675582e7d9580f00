#pragma once

#include <unordered_map>
#include <vector>

#include "backends/cpu/kernels.h"
#include "base/buffer.h"
#include "graph/backend.h"

namespace llama::cpu {

// A matrix, or a bank of them, as strips: repacked once, or made from the file's rows each time they are needed.
struct Matrix {
    Matrix(const Weight& source, const Kernels& kernels);

    size_t strip_bytes() const { return row_bytes * strip_rows; }
    size_t expanded_bytes() const;

    // `scratch` has room for a strip, and is used only if the matrix is not repacked.
    const std::byte* strip(int expert, int index, std::byte* scratch) const;
    void interleave(int expert, int index, std::byte* out) const;
    // `scratch` has room for a row.
    void decode_row(int row, std::byte* scratch, float* out) const;

    const Weight& weight;
    const FormatKernels& format;
    const size_t row_bytes;
    const int strip_rows;
    const int n_strips; // for each expert
    std::byte* repacked = nullptr;
};

// A graph's weights in the forms that one tier's kernels read.
class Weights {
public:
    // Those that `base` has are left to it.
    Weights(const Graph& graph, const Kernels& tier, const LoadOptions& options, const Weights* base = nullptr);

    const Matrix& matrix(const Weight* weight) const { return holder(weight).matrices_.at(weight); }
    // Null for an absent weight.
    const float* floats(const Weight* weight) const {
        return weight ? holder(weight).vectors_.at(weight).data() : nullptr;
    }

    bool reads_source() const;

    const Kernels& kernels;

private:
    bool holds(const Weight* weight) const { return matrices_.contains(weight) || vectors_.contains(weight); }
    const Weights& holder(const Weight* weight) const { return base_ && base_->holds(weight) ? *base_ : *this; }
    bool reserve(size_t bytes, LoadOptions::Copy copy);
    void repack(const std::vector<Matrix*>& matrices, const LoadOptions& options);

    const Weights* base_;
    std::unordered_map<const Weight*, Matrix> matrices_;
    std::unordered_map<const Weight*, std::vector<float>> vectors_;
    Buffer repacked_;
};

} // namespace llama::cpu
