#include <utility>

#include "backends/gpu/kernels/twins.h"
#include "backends/gpu/ops/product_grids.h"
#include "backends/gpu/scripter.h"

namespace llama::gpu {
namespace {

uint padded_columns(const op::MatMul& op) { return round_up(op.columns(), 32); }
uint count_experts(const op::MatMul& op) { return op.products.front().linear.weight->experts; }
uint count_chunks(const op::MatMul& op) { return divide_up<uint>(op.columns(), chunk_columns); }
uint inputs_per_token(const op::MatMul& op) { return op.in.width / op.columns(); }
bool is_aligned(Rows rows) { return rows.data % 16 == 0 && rows.stride % 4 == 0; }

size_t staged_bytes(const op::MatMul& op, size_t n_rows) {
    return round_up<size_t>(n_rows * inputs_per_token(op), tile_tokens) * count_chunks(op) * chunk_columns * 2;
}

// Gathers the arguments of an op's products, and brings their input into the form that the kernel reads.
class ProductWriter {
public:
    ProductWriter(const op::MatMul& op, Scripter& s) : op_(op), s_(s), grids_(op, s.n_rows, s.traits) {
        common_.columns = padded_columns(op);
        common_.residual = s.rows(op.residual);
        common_.activation = static_cast<Curve>(op.activation);
        common_.scale = op.scale;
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
            const bool joins =
                together.empty() || (together.size() < max_products &&
                                     grids_.go_together(together.back().linear.matrix, product.linear.matrix));
            if (!joins) s_.add(grids_.launch(common_, std::exchange(together, {})));
            together.push_back(product);
        }
        s_.add(grids_.launch(common_, together));
    }

private:
    Factor factor_of(const Linear& linear) {
        return {linear ? *s_.weights.matrix(linear.weight) : Matrix{}, s_.weights.floats(linear.bias),
                s_.rows(linear.addend)};
    }

    Rows multiply_alone(const Factor& factor, uint width) {
        const Rows results{s_.scratch(sizeof(float) * s_.n_rows * width), width, width};
        ProductArguments plain = common_;
        plain.residual = {}, plain.activation = Curve::none, plain.scale = 1;
        s_.add(grids_.launch(plain, std::array{Product{factor, {}, results, 0, 0}}));
        return results;
    }

    void find_pairs() {
        Pairs& pairs = common_.pairs = {{}, 0, s_.n_rows, static_cast<uint>(op_.choices()), false, op_.shares_input()};
        pairs.one_each = grids_.takes_pairs_singly();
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
        const bool for_tiles = grids_.method() == Method::twin_tiles;
        if (!for_tiles && grids_.method() != Method::twin_batch) return;

        const size_t n_inputs = size_t{s_.n_rows} * per_token;
        const Address halves = s_.scratch(staged_bytes(op_, s_.n_rows));
        common_.input_scales = s_.scratch(sizeof(float) * n_inputs);
        const StageArguments stage{input, common_.norm, halves, common_.input_scales, padded, per_token, for_tiles};
        s_.launch("stage_rows", {static_cast<uint>(n_inputs), 1, 1}, stage).threads =
            32 * std::clamp(divide_up(count_chunks(op_), 2u), 1u, stage_warps);
        input = {halves, 0, 0};
    }

    const op::MatMul& op_;
    Scripter& s_;
    const ProductGrids grids_;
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

void write(const op::MatMul& op, Scripter& s) { ProductWriter(op, s).write(); }

} // namespace llama::gpu
