#include "model/blocks/delta_net.h"

#include <algorithm>

#include "base/error.h"

namespace llama {
namespace {

using Limits = Hyperparameters;
using role::As;

// clang-format off
constexpr Role
inputs             {"blk.#.attn_qkv",   "model.layers.#.linear_attn.in_proj_qkv",             As::value},
gates              {"blk.#.attn_gate",  "model.layers.#.linear_attn.in_proj_z",               As::other},
inputs_and_gates   {"blk.#.ssm_in",     "",                                                   As::other},
strengths          {"blk.#.ssm_beta",   "model.layers.#.linear_attn.in_proj_b",               As::other},
steps              {"blk.#.ssm_alpha",  "model.layers.#.linear_attn.in_proj_a",               As::other},
strengths_and_steps{"blk.#.ssm_ba",     "model.layers.#.linear_attn.in_proj_ba",              As::other},
convolution        {"blk.#.ssm_conv1d", "model.layers.#.linear_attn.conv1d"},
step_bias          {"blk.#.ssm_dt",     "model.layers.#.linear_attn.dt"},
rates              {"blk.#.ssm_a",      "model.layers.#.linear_attn.A_log; exp; multiply -1", As::exact, ""},
head_norm          {"blk.#.ssm_norm",   "model.layers.#.linear_attn.norm"},
output             {"blk.#.ssm_out",    "model.layers.#.linear_attn.out_proj",                As::other};
// clang-format on

struct Projected {
    Value inputs; // all the queries, all the keys, all the values
    Value gates, strengths, steps;
};

Projected project_grouped(const Layer& layer, Value in, const StateSizes& sizes) {
    Graph& graph = layer.graph;
    const auto [n_taps, inner, key_size, n_heads, n_keys] = sizes;
    const int keys = n_keys * key_size, sharers = n_heads / n_keys, group_values = inner / n_keys;
    const auto of_each_group = [&](Value all, int first, int width) {
        return graph.add_arrangement({{{all, first, width, all.width / n_keys}}, sizes.n_groups});
    };
    const Value scalars = layer.project(strengths_and_steps, in, 2 * n_heads);
    Projected projected{{}, {}, of_each_group(scalars, 0, sharers), of_each_group(scalars, sharers, sharers)};
    if (!layer.has(inputs_and_gates)) {
        const std::vector<Value> outs = graph.add_products(
            {in, {{layer.linear(inputs, {in.width, 2 * keys + inner})}, {layer.linear(gates, {in.width, inner})}}});
        return {outs[0], outs[1], projected.strengths, projected.steps};
    }

    // The first files kept the checkpoint's one matrix: for each key head, a query, a key, values and gates.
    const Value all = layer.project(inputs_and_gates, in, 2 * keys + 2 * inner);
    projected.inputs = graph.add_arrangement({{{of_each_group(all, 0, key_size), 0, keys, 0},
                                               {of_each_group(all, key_size, key_size), 0, keys, 0},
                                               {of_each_group(all, 2 * key_size, group_values), 0, inner, 0}},
                                              1});
    projected.gates = of_each_group(all, 2 * key_size + group_values, group_values);
    return projected;
}

Projected project_tiled(const Layer& layer, Value in, const StateSizes& sizes) {
    const auto product = [&](const Role& role, int rows) {
        return op::MatMul::Product{layer.linear(role, {in.width, rows})};
    };
    const std::vector<Value> outs = layer.graph.add_products(
        {in,
         {product(inputs, 2 * sizes.n_groups * sizes.key_size + sizes.inner_size), product(gates, sizes.inner_size),
          product(strengths, sizes.n_heads), product(steps, sizes.n_heads)}});
    return {outs[0], outs[1], outs[2], outs[3]};
}

// Steps that cut a matrix into `n_parts` sets of `part_rows` rows, and keep the listed ones.
std::string take_rows(int n_parts, int part_rows, const std::vector<int>& parts) {
    std::string text = concat("reshape ", n_parts, " -1; take 0");
    for (const int part : parts) text += concat(" ", part);
    return concat(text, "; reshape ", parts.size() * part_rows, " -1");
}

// From a query, a key, values and gates for each key head, to all of each.
void split_grouped(Checkpoint& checkpoint, const StateSizes& sizes) {
    const int sharers = sizes.n_heads / sizes.n_groups, group = 2 + 2 * sharers;
    const auto gather = [&](const Role& role, std::initializer_list<std::pair<int, int>> stretches) {
        std::vector<int> parts;
        for (const auto& [first, count] : stretches) {
            for (int i = 0; i < sizes.n_groups * count; ++i) parts.push_back(i / count * group + first + i % count);
        }
        checkpoint.source(role, "model.layers.#.linear_attn.in_proj_qkvz; " +
                                    take_rows(sizes.n_groups * group, sizes.key_size, parts));
    };
    gather(inputs, {{0, 1}, {1, 1}, {2, sharers}});
    gather(gates, {{2 + sharers, sharers}});
}

// From neighbours that share a key head, to heads that take the keys in turn.
void tile_heads(Checkpoint& checkpoint, const StateSizes& sizes) {
    const int n_keys = sizes.n_groups, sharers = sizes.n_heads / n_keys;
    if (sharers == 1) return;
    const auto reorder = [&](int n_before, int part_rows) {
        std::vector<int> parts;
        for (int i = 0; i < n_before; ++i) parts.push_back(i);
        for (int i = 0; i < sizes.n_heads; ++i) parts.push_back(n_before + i % n_keys * sharers + i / n_keys);
        return take_rows(n_before + sizes.n_heads, part_rows, parts);
    };
    checkpoint.then({inputs, convolution}, reorder(2 * n_keys, sizes.key_size));
    checkpoint.then({gates}, reorder(0, sizes.key_size));
    checkpoint.then({strengths, steps, step_bias, rates}, reorder(0, 1));
    checkpoint.then({output}, concat("reshape -1 ", n_keys, " ", sharers, " ", sizes.key_size,
                                     "; transpose 0 2 1 3; reshape -1 ", sizes.inner_size));
}

std::vector<bool> every_nth(int interval, int n_layer) {
    std::vector<bool> chosen;
    for (int i = 1; i <= n_layer; ++i) chosen.push_back(i % interval == 0);
    return chosen;
}

std::vector<bool> write_layer_types(Checkpoint& checkpoint) {
    checkpoint.assume({{"full_attention_interval", 4}});
    const int n_layer = checkpoint.count("num_hidden_layers");
    const std::vector<bool> attends =
        checkpoint.has("layer_types")
            ? attending_layers(checkpoint, {"full_attention", "indexed_attention"}, {"linear_attention"})
            : every_nth(checkpoint.count("full_attention_interval"), n_layer);
    const int interval = static_cast<int>(std::find(attends.begin(), attends.end(), true) - attends.begin()) + 1;
    if (attends == every_nth(interval, n_layer)) {
        checkpoint.write("full_attention_interval", interval);
    } else {
        std::vector<bool> recurrent = attends;
        recurrent.flip();
        if (checkpoint.keeps_draft_head()) recurrent.push_back(false);
        checkpoint.write("attention.recurrent_layers", recurrent);
    }
    return attends;
}

} // namespace

Value GatedDeltaNet::apply(const Layer& layer, Value in, Onto onto) const {
    Graph& graph = layer.graph;
    const StateSizes sizes = StateSizes::read(layer.decoder.keys, true);
    const int keys = sizes.n_groups * sizes.key_size;
    const Projected projected = grouped ? project_grouped(layer, in, sizes) : project_tiled(layer, in, sizes);
    const Value mixed =
        add_convolution(graph, {.in = projected.inputs,
                                .taps = layer.weight(convolution, {sizes.n_taps, projected.inputs.width}),
                                .silu = true});
    const op::DeltaRule rule{
        .heads = {mixed.columns(0, keys), mixed.columns(keys, keys), mixed.columns(2 * keys, sizes.inner_size),
                  sizes.n_heads, sizes.n_groups, !grouped},
        .time = {projected.steps, layer.bias(step_bias, {sizes.n_heads}), layer.weight(rates, {sizes.n_heads})},
        .strengths = projected.strengths,
    };
    const Value normed = layer.norm(&head_norm, add_scan(graph, rule), {.size = rule.heads.value_size()});
    return layer.project(output, graph.add_elementwise({projected.gates, gate, normed}), in.width, onto);
}

GatedAttention::GatedAttention(const Decoder& decoder) : plain{.rope = decoder.sizes.rope, .qk_norm = true} {
    plain.rope->read_sections(decoder.keys, true);
    if (decoder.sizes.key_size != decoder.sizes.value_size) {
        fail(Status::bad_format, "gated attention needs attention.key_length and value_length to be equal");
    }
}

Value GatedAttention::apply(const Layer& layer, Value in, Onto onto) const {
    Graph& graph = layer.graph;
    const Attention::Heads heads = plain.project(layer, in, 2);
    const int size = plain.shape(layer).key_size;
    const auto half = [&](int first) {
        return graph.add_arrangement({{{heads.queries, first, size, 2 * size}}, layer.sizes.n_head});
    };
    const Value attended = plain.attend(layer, plain.norm_heads(layer, {half(0), heads.keys, heads.values}));
    std::get<op::Attention>(graph.ops.back()).sparsity = sparsity;
    const Value gated = graph.add_elementwise({half(size), Activation::sigmoid, attended});
    return layer.project(role::attention_output, gated, in.width, onto);
}

std::vector<bool> delta_net_layers(const Decoder& decoder) {
    std::vector<bool> stated = decoder.keys.flags("attention.recurrent_layers", decoder.sizes.n_layer);
    if (!stated.empty()) return stated;
    const int interval = decoder.keys.count("full_attention_interval", 1, Limits::max_length, 4);
    std::vector<bool> recurrent = every_nth(interval, decoder.sizes.n_layer);
    recurrent.flip();
    return recurrent;
}

Experts experts_with_shared(const Layer& layer) {
    const int width =
        layer.decoder.keys.count("expert_shared_feed_forward_length", 1, Limits::max_width, layer.sizes.n_ff);
    return {.shared_width = width, .shared_gated = true};
}

std::vector<bool> write_delta_net_hybrid(Checkpoint& checkpoint, bool grouped) {
    checkpoint.assume({{"max_position_embeddings", 32768},
                       {"rms_norm_eps", 1e-6},
                       {"num_attention_heads", 16},
                       {"head_dim", 256},
                       {"partial_rotary_factor", 0.25},
                       {"linear_conv_kernel_dim", 4},
                       {"linear_key_head_dim", 128},
                       {"linear_value_head_dim", 128},
                       {"linear_num_key_heads", 16},
                       {"linear_num_value_heads", 32}});
    checkpoint.require_activation(Activation::silu);
    checkpoint.expect_biases({role::query, role::key, role::value, role::attention_output},
                             checkpoint.flag("attention_bias"));
    checkpoint.write_sizes();
    checkpoint.write_heads();
    checkpoint.write("attention.layer_norm_rms_epsilon", checkpoint.real("rms_norm_eps"));
    checkpoint.write_rope();
    if (!grouped) {
        std::vector<int> sections =
            checkpoint.has("rope.mrope_section") ? checkpoint.counts("rope.mrope_section") : std::vector{11, 11, 10};
        sections.resize(4);
        checkpoint.write("rope.dimension_sections", sections);
    }
    checkpoint.then(
        {role::attention_norm, role::post_attention_norm, role::query_norm, role::key_norm, role::output_norm},
        "add 1");

    const int key_size = checkpoint.count("linear_key_head_dim", 1, Limits::max_head_size);
    const int n_heads = checkpoint.count("linear_num_value_heads", 1, Limits::max_heads);
    const StateSizes sizes{checkpoint.count("linear_conv_kernel_dim"), n_heads * key_size, key_size, n_heads,
                           checkpoint.count("linear_num_key_heads", 1, n_heads)};
    if (checkpoint.count("linear_value_head_dim") != key_size) {
        checkpoint.refuse("a linear_value_head_dim unlike its linear_key_head_dim");
    }
    sizes.write(checkpoint, true);
    grouped ? split_grouped(checkpoint, sizes) : tile_heads(checkpoint, sizes);
    return write_layer_types(checkpoint);
}

void write_experts_with_shared(Checkpoint& checkpoint) {
    checkpoint.assume({{"moe_intermediate_size", 512}, {"shared_expert_intermediate_size", 512}});
    if (!checkpoint.flag("norm_topk_prob", true)) checkpoint.refuse("norm_topk_prob off");
    checkpoint.write_experts();
    checkpoint.write("expert_shared_feed_forward_length", checkpoint.count("shared_expert_intermediate_size"));
}

} // namespace llama
