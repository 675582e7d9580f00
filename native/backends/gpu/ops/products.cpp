#include <cstdlib>

#include "backends/gpu/kernels/geometry.h"
#include "backends/gpu/kernels/twins.h"
#include "backends/gpu/scripter.h"

namespace llama::gpu {

uint tune(const char* name, uint usual) { // TUNE
    const char* const value = std::getenv(name);
    return value ? std::atoi(value) : usual;
}

namespace {

// How a product is computed, by the number of tokens that each matrix meets.
enum class Method { vectors, tiles, twin_vector, twin_batch, twin_tiles };

uint padded_columns(const op::MatMul& op) { return round_up(op.columns(), 32); }
uint count_experts(const op::MatMul& op) { return op.products.front().linear.weight->experts; }
uint count_chunks(const op::MatMul& op) { return divide_up<uint>(op.columns(), chunk_columns); }
uint inputs_per_token(const op::MatMul& op) { return op.in.width / op.columns(); }
bool is_aligned(Rows rows) { return rows.data % 16 == 0 && rows.stride % 4 == 0; }

uint tokens_per_matrix(const op::MatMul& op, uint n_rows) {
    return divide_up(n_rows * op.choices(), count_experts(op));
}

size_t staged_bytes(const op::MatMul& op, size_t n_rows) {
    return round_up<size_t>(n_rows * inputs_per_token(op), tile_tokens) * count_chunks(op) * chunk_columns * 2;
}

uint vector_shared_bytes(const op::MatMul& op, bool for_floats, uint n_warps) {
    return vector_totals_bytes + (for_floats ? count_chunks(op) * float_chunk_bytes
                                             : count_chunks(op) * code_chunk_bytes + n_warps * ring_bytes);
}

Method choose_method(const op::MatMul& op, const Scripter& s) {
    const uint n_tokens = tokens_per_matrix(op, s.n_rows);
    if (!s.traits.twins) return n_tokens <= 12 ? Method::vectors : Method::tiles;
    const bool has_floats = std::ranges::any_of(op.products, [](const op::MatMul::Product& product) {
        return is_float(static_cast<uint>(product.linear.weight->type)) ||
               (product.gate && is_float(static_cast<uint>(product.gate.weight->type)));
    });
    const bool fits = std::max(vector_shared_bytes(op, has_floats, 2), vector_shared_bytes(op, false, 2)) <=
                      s.traits.max_shared_bytes;
    if (fits && n_tokens <= (op.experts ? 1 : tune("T_VEC", 2)) && s.n_rows * op.choices() <= max_groups)
        return Method::twin_vector;
    return n_tokens <= (op.experts ? tune("T_EBATCH", 12) : tune("T_BATCH", 32)) ? Method::twin_batch
                                                                                 : Method::twin_tiles;
}

std::string_view tile_twin(uint type) {
#define TRY(known)                                                                                                     \
    if (type == known) return "multiply_tiles_" #known;
    FOR_EACH_TYPE(TRY)
#undef TRY
    return {};
}

class ProductWriter {
public:
    ProductWriter(const op::MatMul& op, Scripter& s) : op_(op), s_(s), method_(choose_method(op, s)) {
        common_.columns = padded_columns(op);
        common_.residual = s.rows(op.residual);
        common_.activation = static_cast<Curve>(op.activation);
        common_.scale = op.scale;
        common_.n_layers = 1;
        find_pairs();
        find_input();
    }

    void write() {
        std::vector<Product> together;
        for (const op::MatMul::Product& wanted : op_.products) {
            Product product{factor_of(wanted.linear), factor_of(wanted.gate), s_.rows(wanted.out), 0, 0};
            if (wanted.gate && variant_of(product.gate.matrix) != variant_of(product.linear.matrix)) {
                product.gate = {{}, 0, multiply_alone(product.gate, wanted.out.width)};
            }
            if (!together.empty() && (together.size() == max_products || !go_together(together.back(), product))) {
                launch(common_, std::exchange(together, {}));
            }
            together.push_back(product);
        }
        launch(common_, together);
    }

private:
    static uint variant_of(const Matrix& matrix) { return matrix.type + matrix.plain * variant_plain; }

    // The twins for few tokens have the code for every type, but keep their input in one form.
    bool go_together(const Product& a, const Product& b) const {
        if (!s_.traits.twins || method_ == Method::twin_tiles)
            return variant_of(a.linear.matrix) == variant_of(b.linear.matrix);
        return is_float(a.linear.matrix.type) == is_float(b.linear.matrix.type);
    }

    Factor factor_of(const Linear& linear) {
        return {linear ? *s_.weights.matrix(linear.weight) : Matrix{}, s_.weights.floats(linear.bias),
                s_.rows(linear.addend)};
    }

    Rows multiply_alone(const Factor& factor, uint width) {
        const Rows results{s_.scratch(sizeof(float) * s_.n_rows * width), width, width};
        ProductArguments plain = common_;
        plain.residual = {}, plain.activation = Curve::none, plain.scale = 1;
        launch(plain, {{factor, {}, results, 0, 0}});
        return results;
    }

    void find_pairs() {
        Pairs& pairs = common_.pairs = {{}, 0, s_.n_rows, static_cast<uint>(op_.choices()), false, op_.shares_input()};
        pairs.one_each = method_ == Method::twin_vector || (!s_.traits.twins && tokens_per_matrix(op_, s_.n_rows) == 1);
        if (pairs.one_each) {
            pairs.chosen = s_.rows(op_.experts);
        } else if (op_.experts) {
            pairs.lists = s_.scratch(sizeof(uint) * count_experts(op_) * (s_.n_rows + 1));
            s_.launch("list_pairs", {count_experts(op_), 1, 1},
                      ListArguments{s_.rows(op_.experts), pairs.lists, s_.n_rows});
        }
    }

    void find_input() {
        const op::Norm* const norm = fused_norm(op_.in, s_);
        const uint columns = op_.columns(), padded = common_.columns, per_token = inputs_per_token(op_);
        Rows& input = common_.input = s_.rows(norm ? norm->in : op_.in);
        if (norm) common_.norm = {s_.weights.floats(norm->gain), norm->epsilon, columns};
        if (!is_aligned(input) || columns != padded) {
            const Rows aligned{s_.scratch(sizeof(float) * s_.n_rows * per_token * padded), per_token * padded,
                               per_token * padded};
            s_.launch_by_row("arrange_rows", aligned.width,
                             ArrangeArguments{input, aligned, columns, padded, columns, padded, per_token});
            input = aligned;
        }
        if (method_ != Method::twin_batch && method_ != Method::twin_tiles) return;

        const size_t n_inputs = size_t{s_.n_rows} * per_token;
        const Address halves = s_.scratch(staged_bytes(op_, s_.n_rows));
        common_.input_scales = s_.scratch(sizeof(float) * n_inputs);
        const StageArguments stage{
            input, common_.norm, halves, common_.input_scales, padded, per_token, method_ == Method::twin_tiles};
        s_.launch("stage_rows", {static_cast<uint>(n_inputs), 1, 1}, stage).threads =
            32 * std::clamp(divide_up(count_chunks(op_), 2u), 1u, stage_warps);
        input = {halves, 0, 0};
    }

    // Numbers the products' groups, when each takes `n_units` units.
    static void place(ProductArguments& arguments, const std::vector<Product>& products, uint n_units) {
        arguments.n_groups = 0;
        arguments.group_units = n_units;
        for (size_t i = 0; i < max_products; ++i) {
            Product& product = arguments.products[i] = i < products.size() ? products[i] : Product{};
            product.n_units =
                divide_up(product.linear.matrix.rows, product.gate.matrix.data ? strip_rows : 2 * strip_rows);
            product.first_group = arguments.n_groups;
            arguments.n_groups += divide_up(product.n_units, n_units);
        }
    }

    void launch(ProductArguments arguments, const std::vector<Product>& products) {
        const uint n_tokens = arguments.pairs.one_each ? 1 : tokens_per_matrix(op_, s_.n_rows);
        const uint height = arguments.pairs.one_each ? s_.n_rows * op_.choices() : count_experts(op_);
        const uint n_chunks = count_chunks(op_), n_processors = s_.traits.n_processors;
        // As few as take the same time as `most`.
        const auto warps_for_chunks = [&](uint most) { return divide_up(n_chunks, divide_up(n_chunks, most)); };
        const auto start = [&](std::string_view kernel, uint n_units, uint tokens_at_once) -> Launch& {
            place(arguments, products, n_units);
            arguments.n_layers = divide_up(n_tokens, tokens_at_once);
            return s_.launch(kernel, {arguments.n_groups, height, arguments.n_layers}, arguments,
                             s_.traits.twins ? 0 : arguments.variant);
        };
        arguments.variant = variant_of(products.front().linear.matrix);

        switch (method_) {
        case Method::vectors:
            if (n_tokens > 1) arguments.variant += variant_four_tokens;
            start("multiply_vectors", 1, 4);
            break;
        case Method::tiles: start("multiply_tiles", 4, 64); break;
        case Method::twin_vector: {
            // One group for each processor, which leaves room for the next launch to start.
            const bool for_floats = is_float(products.front().linear.matrix.type);
            const uint wanted = n_processors * (for_floats    ? 2
                                                : op_.experts ? tune("T_EGROUPS", 1)
                                                              : tune("T_GROUPS", 1));
            uint n_units = 1, n_warps = for_floats ? 8 : tune("T_WARPS", 16);
            while (place(arguments, products, n_units),
                   arguments.n_groups * height > wanted && n_units < most_group_units)
                ++n_units;
            if (!for_floats && n_units * n_chunks <= tune("T_SMALL", 64)) n_warps = tune("T_SWARPS", 16);
            n_warps = std::min(n_warps, n_units * n_chunks);
            while (vector_shared_bytes(op_, for_floats, n_warps) > s_.traits.max_shared_bytes) --n_warps;
            Launch& launch = start("stream_vector", n_units, 1);
            launch.threads = 32 * n_warps;
            launch.shared_bytes = vector_shared_bytes(op_, for_floats, n_warps);
            break;
        }
        case Method::twin_batch:
            start("stream_batch", 1, batch_tokens).threads = 32 * warps_for_chunks(tune("T_BWARPS", batch_warps));
            break;
        case Method::twin_tiles: {
            // The tile that fills the last wave best. A group's fixed costs are about those of two warps.
            const auto cost = [&](uint n_warps) {
                place(arguments, products, n_warps);
                const uint n_groups = arguments.n_groups * height * divide_up(n_tokens, tile_tokens);
                return divide_up(n_groups, n_processors) * (n_warps + 2);
            };
            const uint n_warps = tune("T_TILE", std::ranges::min({tile_warps, 8u, 4u}, {}, cost));
            const bool streams = !op_.experts && op_.choices() == 1 && streamed_bytes <= s_.traits.max_shared_bytes;
            arguments.variant = streams ? variant_streamed : 0;
            Launch& launch = start(tile_twin(products.front().linear.matrix.type), n_warps, tile_tokens);
            launch.threads = 32 * n_warps;
            launch.shared_bytes = streams ? streamed_bytes : tile_stages * stage_bytes;
            break;
        }
        }
    }

    const op::MatMul& op_;
    Scripter& s_;
    const Method method_;
    ProductArguments common_{};
};

} // namespace

const op::Norm* fused_norm(Value value, const Scripter& s) {
    const auto& norms = s.program.fusions.product_norms;
    const auto found = norms.find(value.id);
    return found != norms.end() && s.may_fuse(found->second.first, found->second.last) ? found->second.norm : nullptr;
}

size_t scratch_for(const op::MatMul& op, size_t n_rows) {
    const size_t lists = op.experts ? sizeof(uint) * count_experts(op) * (n_rows + 1) : 0;
    const size_t aligned =
        op.columns() % 32 != 0 || op.in.first_column % 4 != 0 ? sizeof(float) * padded_columns(op) : 0;
    size_t bytes = lists + staged_bytes(op, n_rows) + n_rows * inputs_per_token(op) * (aligned + sizeof(float));
    for (const op::MatMul::Product& product : op.products) {
        if (product.gate && product.gate.weight->type != product.linear.weight->type)
            bytes += sizeof(float) * n_rows * product.out.width + alignment;
    }
    return bytes + 4 * alignment;
}

void write(const op::MatMul& op, Scripter& s) {
    if (const char* only = std::getenv("T_ONLY");
        only && op.products[0].linear.weight->name.find(only) == std::string::npos)
        return; // TUNE
    ProductWriter(op, s).write();
}

void write(const op::Route& op, Scripter& s) {
    const Routing& routing = op.routing;
    s.launch_by_row("route_tokens", 1,
                    RouteArguments{s.rows(op.logits), s.rows(op.experts), s.rows(op.shares), s.weights.floats(op.bias),
                                   s.weights.floats(op.expert_scales), op.normalize, routing.sigmoid,
                                   static_cast<uint>(routing.n_groups), static_cast<uint>(routing.n_open_groups),
                                   routing.scale});
}

void write(const op::MixExperts& op, Scripter& s) {
    s.launch_by_row("mix_experts", op.out.width,
                    MixArguments{s.rows(op.results), s.rows(op.shares), s.rows(op.residual), s.rows(op.out), op.scale});
}

} // namespace llama::gpu
