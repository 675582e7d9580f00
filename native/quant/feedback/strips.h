// Matrices cut into strips of 32 columns, and the one product that error feedback needs of them.
#pragma once

#include <cstddef>

#include "base/buffer.h"

namespace llama::feedback {

inline constexpr int strip_width = 32;

struct alignas(64) StripRow {
    float values[strip_width];

    float& operator[](int i) { return values[i]; }
    const float& operator[](int i) const { return values[i]; }

    void add(float factor, StripRow other) {
        for (int i = 0; i < strip_width; ++i) values[i] += factor * other[i];
    }
};

// Starts as zeros.
class Strips {
public:
    Strips(int n_strips, int n_rows)
        : n_rows_(n_rows), storage_(n_rows_ * n_strips * sizeof(StripRow), "error feedback") {}

    StripRow* operator[](int strip) const { return storage_.as<StripRow>() + strip * n_rows_; }

private:
    size_t n_rows_;
    Buffer storage_;
};

// sums[i][j] += a[k][i] * b[k][j], for the 32 rows of `sums` and each k below `depth`. Every processor adds in the
// same order, and so gives the same bits.
void add_products(const StripRow* a, const StripRow* b, int depth, StripRow* sums);

} // namespace llama::feedback
