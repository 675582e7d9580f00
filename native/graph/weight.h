#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "quant/type.h"

namespace llama {

// One of a model's tensors, as its file stores it: `experts` matrices of `rows` by `columns`, row after row.
struct Weight {
    std::string name;
    Type type = Type::f32;
    int columns = 1;
    int rows = 1;
    int experts = 1;
    const std::byte* data = nullptr;

    size_t row_bytes() const { return info(type).bytes_of(columns); }
    size_t n_rows() const { return static_cast<size_t>(rows) * experts; }
    size_t bytes() const { return n_rows() * row_bytes(); }

    void decode_row(size_t row, float* out) const { info(type).decode(data + row * row_bytes(), out, columns); }

    std::vector<float> decoded() const {
        std::vector<float> values(n_rows() * columns);
        info(type).decode(data, values.data(), values.size());
        return values;
    }
};

} // namespace llama
