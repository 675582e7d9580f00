#include "backends/gpu/ops/product_grids.h"

#include "backends/gpu/kernels/geometry.h"
#include "backends/gpu/kernels/twins.h"

namespace llama::gpu {
namespace {

std::string_view tile_twin(uint type) {
#define TRY(known)                                                                                                     \
    if (type == known) return "multiply_tiles_" #known;
    FOR_EACH_TYPE(TRY)
#undef TRY
    return {};
}

// Numbers the products' groups, when each takes so many units. Returns how many there are.
uint number_groups(ProductArguments& arguments, uint group_units) {
    arguments.n_groups = 0;
    arguments.group_units = group_units;
    for (Product& product : arguments.products) {
        product.n_units = divide_up(product.linear.matrix.rows, product.gate.matrix.data ? strip_rows : 2 * strip_rows);
        product.first_group = arguments.n_groups;
        arguments.n_groups += divide_up(product.n_units, group_units);
    }
    return arguments.n_groups;
}

Launch with_warps(Launch launch, uint n_warps, uint shared_bytes = 0) {
    launch.threads = 32 * n_warps;
    launch.shared_bytes = shared_bytes;
    return launch;
}

} // namespace

ProductGrids::ProductGrids(const op::MatMul& op, uint n_rows, const Traits& traits)
    : op_(op), traits_(traits), n_pairs_(n_rows * op.choices()), n_experts_(op.products.front().linear.weight->experts),
      n_chunks_(divide_up<uint>(op.columns(), chunk_columns)), n_tokens_(divide_up(n_pairs_, n_experts_)),
      method_(choose_method()) {}

Method ProductGrids::choose_method() const {
    if (!traits_.twins) return n_tokens_ <= 12 ? Method::vectors : Method::tiles;
    const auto fits = [&](const Linear& linear) {
        return !linear ||
               vector_shared_bytes(is_float(static_cast<uint>(linear.weight->type)), 2) <= traits_.max_shared_bytes;
    };
    const bool all_fit = std::ranges::all_of(
        op_.products, [&](const auto& product) { return fits(product.linear) && fits(product.gate); });
    if (all_fit && n_tokens_ <= (op_.experts ? 1 : 2) && n_pairs_ <= max_groups) return Method::twin_vector;
    // Some experts meet far more tokens than the average.
    return n_tokens_ <= (op_.experts ? 12 : batch_tokens) ? Method::twin_batch : Method::twin_tiles;
}

bool ProductGrids::takes_pairs_singly() const {
    return traits_.twins ? method_ == Method::twin_vector : n_tokens_ == 1;
}

uint ProductGrids::height() const { return takes_pairs_singly() ? n_pairs_ : n_experts_; }

// The twins for few tokens have the code for every type, but keep their input in one form.
bool ProductGrids::go_together(const Matrix& a, const Matrix& b) const {
    return !traits_.twins || method_ == Method::twin_tiles ? variant_of(a) == variant_of(b)
                                                           : is_float(a.type) == is_float(b.type);
}

Launch ProductGrids::launch(ProductArguments arguments, std::span<const Product> products) const {
    std::ranges::copy(products, arguments.products);
    arguments.variant = traits_.twins ? 0 : variant_of(products.front().linear.matrix);
    switch (method_) {
    case Method::vectors:
        if (n_tokens_ > 1) arguments.variant += variant_four_tokens;
        return launch_as("multiply_vectors", arguments, 1, 4);
    case Method::tiles: return launch_as("multiply_tiles", arguments, 4, 64);
    case Method::twin_vector: return launch_vector_twin(arguments);
    case Method::twin_tiles: return launch_tile_twin(arguments);
    case Method::twin_batch: break;
    }
    const uint n_turns = divide_up(n_chunks_, batch_warps);
    return with_warps(launch_as("stream_batch", arguments, 1, batch_tokens), divide_up(n_chunks_, n_turns));
}

Launch ProductGrids::launch_as(std::string_view kernel, ProductArguments& arguments, uint group_units,
                               uint group_tokens) const {
    const uint n_groups = number_groups(arguments, group_units);
    arguments.n_layers = takes_pairs_singly() ? 1 : divide_up(n_tokens_, group_tokens);
    return make_launch(kernel, {n_groups, height(), arguments.n_layers}, arguments, arguments.variant);
}

uint ProductGrids::vector_shared_bytes(bool for_floats, uint n_warps) const {
    return vector_totals_bytes +
           (for_floats ? n_chunks_ * float_chunk_bytes : n_chunks_ * code_chunk_bytes + n_warps * ring_bytes);
}

// One wave of groups, so that each processor prepares the input once.
Launch ProductGrids::launch_vector_twin(ProductArguments& arguments) const {
    const bool for_floats = is_float(arguments.products[0].linear.matrix.type);
    const uint groups_in_processor = for_floats ? 2 : 1, wanted = traits_.n_processors * groups_in_processor;
    uint n_units = 1;
    while (number_groups(arguments, n_units) * height() > wanted && n_units < most_group_units) ++n_units;
    uint n_warps = std::min(vector_warps / groups_in_processor, n_units * n_chunks_);
    while (vector_shared_bytes(for_floats, n_warps) > traits_.max_shared_bytes) --n_warps;
    return with_warps(launch_as("stream_vector", arguments, n_units, 1), n_warps,
                      vector_shared_bytes(for_floats, n_warps));
}

// The tile that fills the last wave best. A group's fixed costs are about those of two warps.
Launch ProductGrids::launch_tile_twin(ProductArguments& arguments) const {
    const auto cost = [&](uint n_warps) {
        const uint n_groups = number_groups(arguments, n_warps) * height() * divide_up(n_tokens_, tile_tokens);
        return divide_up<uint>(n_groups, traits_.n_processors) * (n_warps + 2);
    };
    const uint n_warps = std::ranges::min({tile_warps, 8u, 4u}, {}, cost);
    const bool streams = !op_.experts && op_.choices() == 1 && streamed_bytes <= traits_.max_shared_bytes;
    arguments.variant = streams ? variant_streamed : 0;
    return with_warps(launch_as(tile_twin(arguments.products[0].linear.matrix.type), arguments, n_warps, tile_tokens),
                      n_warps, streams ? streamed_bytes : tile_stages * stage_bytes);
}

} // namespace llama::gpu
