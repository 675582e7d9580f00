// Which kernel computes a product, and how its work is spread over a device.
#pragma once

#include "backends/gpu/launch.h"
#include "graph/ops.h"

namespace llama::gpu {

enum class Method { vectors, tiles, twin_vector, twin_batch, twin_tiles };

// For one op on so many rows.
class ProductGrids {
public:
    ProductGrids(const op::MatMul& op, uint n_rows, const Traits& traits);

    Method method() const { return method_; }
    // As Pairs::one_each.
    bool takes_pairs_singly() const;
    bool go_together(const Matrix& a, const Matrix& b) const;
    // Takes all the arguments but the products and what depends on the grid.
    Launch launch(ProductArguments arguments, std::span<const Product> products) const;

private:
    Method choose_method() const;
    uint vector_shared_bytes(bool for_floats, uint n_warps) const;
    Launch launch_vector_twin(ProductArguments& arguments) const;
    Launch launch_tile_twin(ProductArguments& arguments) const;
    Launch launch_as(std::string_view kernel, ProductArguments& arguments, uint group_units, uint group_tokens) const;
    uint height() const;

    const op::MatMul& op_;
    const Traits& traits_;
    const uint n_pairs_, n_experts_, n_chunks_;
    const uint n_tokens_; // that a matrix meets, on average
    const Method method_;
};

} // namespace llama::gpu
