// The choice of one option for each tensor that loses least within a size: a knapsack problem.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "quant/type.h"

namespace llama {

struct TypeOption {
    Type type;
    uint64_t bytes;
    double loss = 0;
};

// Smallest first.
using TypeOptions = std::vector<TypeOption>;

// `spare` is the room beyond what the smallest options take.
std::vector<Type> allocate(std::span<const TypeOptions> tensors, uint64_t spare);

} // namespace llama
