// Makes the strips that kernels/geometry.h describes.
#pragma once

#include <vector>

#include "backends/gpu/kernels/geometry.h"
#include "graph/weight.h"

namespace llama::gpu {

// All but the addresses, for a weight in strips or as it lies in the file.
Matrix describe_strips(const Weight& weight);
Matrix describe_plain(const Weight& weight);

// Those of all its experts.
size_t count_strips(const Weight& weight);
size_t packed_bytes(const Weight& weight);
void pack_strip(const Weight& weight, size_t index, std::byte* strip);

// As kernels/formats.h reads it. Empty for a type that has none.
std::vector<uint8_t> expand_codebook(Type type);

} // namespace llama::gpu
