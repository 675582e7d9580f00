#pragma once

#include <span>
#include <vector>

namespace llama::media {

// A matrix of floats on the host, on its way from one stage to the next.
struct Rows {
    Rows() = default;
    Rows(size_t n_rows, int n_columns) : width(n_columns), values(n_rows * n_columns) {}

    int count() const { return static_cast<int>(values.size() / width); }
    std::span<float> operator[](size_t row) { return std::span(values).subspan(row * width, width); }
    std::span<const float> operator[](size_t row) const { return std::span(values).subspan(row * width, width); }

    int width = 1;
    std::vector<float> values;
};

// Each `group` neighbouring rows become one: end to end,
inline Rows joined(Rows rows, int group) {
    rows.width *= group;
    return rows;
}

// or as their mean.
inline Rows averaged(const Rows& rows, int group) {
    Rows means(rows.count() / group, rows.width);
    for (int row = 0; row < means.count() * group; ++row) {
        float* mean = means[row / group].data();
        for (const float value : rows[row]) *mean++ += value / static_cast<float>(group);
    }
    return means;
}

} // namespace llama::media
