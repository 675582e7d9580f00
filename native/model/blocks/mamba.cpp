#include "model/blocks/mamba.h"

#include <cmath>

#include "base/arithmetic.h"
#include "base/concat.h"

namespace llama {
namespace {

using Limits = Hyperparameters;
using role::As;

// clang-format off
constexpr Role
input       {"blk.#.ssm_in",      "model.layers.#.mamba.in_proj",                 As::other},
convolution {"blk.#.ssm_conv1d",  "model.layers.#.mamba.conv1d"},
selection   {"blk.#.ssm_x",       "model.layers.#.mamba.x_proj",                  As::other},
column_steps{"blk.#.ssm_dt",      "model.layers.#.mamba.dt_proj",                 As::other},
head_steps  {"blk.#.ssm_dt",      "model.layers.#.mamba.dt"},
step_norm   {"blk.#.ssm_dt_norm", "model.layers.#.mamba.dt_layernorm"},
key_norm    {"blk.#.ssm_b_norm",  "model.layers.#.mamba.b_layernorm"},
query_norm  {"blk.#.ssm_c_norm",  "model.layers.#.mamba.c_layernorm"},
rates       {"blk.#.ssm_a",       "model.layers.#.mamba.A_log; exp; multiply -1", As::exact, ""},
skips       {"blk.#.ssm_d",       "model.layers.#.mamba.D",                       As::exact, ""},
gated_norm  {"blk.#.ssm_norm",    "model.layers.#.mamba.norm"},
output      {"blk.#.ssm_out",     "model.layers.#.mamba.out_proj",                As::other};
// clang-format on

Value convolve(const Layer& layer, Value in, int n_taps) {
    return add_convolution(layer.graph, {.in = in,
                                         .taps = layer.weight(convolution, {n_taps, in.width}),
                                         .bias = layer.bias(convolution, {in.width}, Need::optional),
                                         .silu = true});
}

StateSizes common_sizes(Checkpoint& checkpoint) {
    checkpoint.assume({{"mamba_d_conv", 4}, {"mamba_expand", 2}});
    checkpoint.require_activation(Activation::silu);
    checkpoint.expect_biases({convolution}, checkpoint.flag("mamba_conv_bias", true));
    checkpoint.expect_biases({input, output}, checkpoint.flag("mamba_proj_bias"));
    return {
        .n_taps = checkpoint.count("mamba_d_conv"),
        .inner_size = checkpoint.has("mamba_d_inner") ? checkpoint.count("mamba_d_inner")
                                                      : checkpoint.count("mamba_expand", 1, 64) *
                                                            checkpoint.count("hidden_size", 1, Limits::max_width),
        .key_size = checkpoint.count("mamba_d_state"),
        .n_heads = 0,
    };
}

} // namespace

Value Mamba::apply(const Layer& layer, Value in, Onto onto) const {
    const auto [n_taps, inner, key_size, rank, n_groups] = StateSizes::read(layer.decoder.keys, false);
    const Value both = layer.project(input, in, 2 * inner);
    const Value values = convolve(layer, both.columns(0, inner), n_taps);

    const Value selected = layer.project(selection, values, rank + 2 * key_size);
    const auto part = [&](const Role& gain, int first, int width) {
        const Value columns = selected.columns(first, width);
        if (inner_norms == InnerNorms::none) return columns;
        return layer.norm(inner_norms == InnerNorms::learned ? &gain : nullptr, columns, {.epsilon = inner_epsilon});
    };
    const Value steps =
        layer.graph.add_product({part(step_norm, 0, rank), {{{layer.weight(column_steps, {rank, inner})}}}});
    const op::SelectiveScan scan{
        .heads = {part(query_norm, rank + key_size, key_size), part(key_norm, rank, key_size), values, 1},
        .time = {steps, layer.bias(column_steps, {inner}), layer.weight(rates, {key_size, inner})},
        .skips = layer.weight(skips, {inner}),
        .by_column = true,
    };
    const Value gated =
        layer.graph.add_elementwise({both.columns(inner, inner), Activation::silu, add_scan(layer.graph, scan)});
    return layer.project(output, gated, in.width, onto);
}

Value Mamba2::apply(const Layer& layer, Value in, Onto onto) const {
    const auto [n_taps, inner, key_size, n_heads, n_groups] = StateSizes::read(layer.decoder.keys, true);
    const int keys = n_groups * key_size, convolved = inner + 2 * keys;
    const Value all = layer.project(input, in, inner + convolved + n_heads);
    const Value mixed = convolve(layer, all.columns(inner, convolved), n_taps);

    const op::SelectiveScan scan{
        .heads = {mixed.columns(inner + keys, keys), mixed.columns(inner, keys), mixed.columns(0, inner), n_heads,
                  n_groups},
        .time = {all.columns(inner + convolved, n_heads), layer.bias(head_steps, {n_heads}),
                 layer.weight(rates, {1, n_heads})},
        .skips = layer.weight(skips, {1, n_heads}),
    };
    const Value normed = layer.graph.add_norm({
        .in = layer.graph.add_elementwise({all.columns(0, inner), Activation::silu, add_scan(layer.graph, scan)}),
        .gain = layer.weight(gated_norm, {inner / n_groups, n_groups}),
        .epsilon = layer.decoder.sizes.norm_epsilon,
        .size = inner / n_groups,
    });
    return layer.project(output, normed, in.width, onto);
}

void write_mamba(Checkpoint& checkpoint) {
    StateSizes sizes = common_sizes(checkpoint);
    const bool stated = checkpoint.has("mamba_dt_rank") && !checkpoint.says("mamba_dt_rank", "auto");
    sizes.n_heads = stated ? checkpoint.count("mamba_dt_rank") : divide_up(checkpoint.count("hidden_size"), 16);
    sizes.write(checkpoint, false);
}

void write_mamba2(Checkpoint& checkpoint) {
    if (checkpoint.has("time_step_limit") && checkpoint.reals("time_step_limit") != std::vector{0.0f, INFINITY}) {
        checkpoint.refuse("a time_step_limit");
    }
    StateSizes sizes = common_sizes(checkpoint);
    sizes.n_heads = checkpoint.count("mamba_n_heads");
    sizes.n_groups = checkpoint.count("mamba_n_groups");
    sizes.write(checkpoint, true);
    checkpoint.then({gated_norm}, concat("reshape ", sizes.n_groups, " -1"));
}

} // namespace llama
