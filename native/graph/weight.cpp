#include "graph/weight.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace llama {

void Weight::require_finite() const {
    std::vector<float> values(columns);
    for (size_t row = 0; row < n_rows(); ++row) {
        decode_row(row, values.data());
        if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) continue;
        fail(Status::bad_format, "row ", row, " of the tensor '", name, "' holds a value that is not finite");
    }
}

} // namespace llama
