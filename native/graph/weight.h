#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "quant/type.h"

namespace llama {

// Where in its model a weight is, which is what a plan goes by.
struct Seat {
    int layer = -1;          // -1 outside the layers
    bool in_encoder = false; // of a model whose decoder counts its own layers from 0 again
    bool in_mlp = false;
};

// One of a model's tensors, as its file stores it: `experts` matrices of `rows` by `columns`, row after row.
struct Weight {
    std::string name;
    Type type = Type::f32;
    int columns = 1;
    int rows = 1;
    int experts = 1;
    const std::byte* data = nullptr;
    const MappedFile* source = nullptr; // that holds the data, if a file does
    Seat seat = {};

    size_t row_bytes() const { return info(type).bytes_of(columns); }
    size_t n_rows() const { return static_cast<size_t>(rows) * experts; }
    size_t bytes() const { return n_rows() * row_bytes(); }
    size_t bytes_as_floats() const { return n_rows() * columns * sizeof(float); }

    // Lets go of the file's pages for the first `count` bytes, once they have been read.
    void release(size_t count) const {
        if (source) source->release({data, count});
    }

    void decode_row(size_t row, float* out) const { info(type).decode(data + row * row_bytes(), out, columns); }

    void require_finite() const;

    std::vector<float> decoded() const {
        std::vector<float> values(n_rows() * columns);
        info(type).decode(data, values.data(), values.size());
        return values;
    }
};

} // namespace llama
