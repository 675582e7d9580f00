#include "model/blocks/mlp.h"

#include "base/error.h"

namespace llama {
namespace {

// Each of `n_groups` groups of `both` is a gate's results and then those that it gates.
Value gate_halves(Graph& graph, Value both, int n_groups, Activation activation) {
    const int width = both.width / n_groups / 2;
    const auto half = [&](int first) {
        return n_groups == 1 ? both.columns(first, width)
                             : graph.add_arrangement({{{both, first, width, 2 * width}}, n_groups});
    };
    return graph.add_elementwise({.in = half(0), .activation = activation, .factor = half(width)});
}

} // namespace

Value Mlp::apply(const Layer& layer, Value in, Onto onto) const {
    return layer.project(*down, layer.project(*up, in, layer.sizes.n_ff, {}, activation), in.width, onto);
}

Value GatedMlp::apply(const Layer& layer, Value in, Onto onto) const {
    const int rows = width > 0 ? width : layer.sizes.n_ff;
    if (!gate) {
        const Value hidden = gate_halves(layer.graph, layer.project(*up, in, 2 * rows), 1, activation);
        return layer.project(*down, hidden, in.width, onto);
    }
    const Value hidden = layer.graph.add_product({
        .in = in,
        .products = {{.linear = layer.linear(*up, {in.width, rows}), .gate = layer.linear(*gate, {in.width, rows})}},
        .activation = activation,
    });
    return layer.project(*down, hidden, in.width, onto);
}

Experts::Choice Experts::route(const Layer& layer, Value in, float logit_scale) const {
    const Hyperparameters& sizes = layer.decoder.sizes;
    const Value logits = layer.project(role::router, in, sizes.n_expert, {.scale = logit_scale});
    const Choice choice{layer.graph.new_value(sizes.n_expert_used), layer.graph.new_value(sizes.n_expert_used)};
    layer.graph.ops.push_back(op::Route{
        .logits = logits,
        .normalize = normalize,
        .experts = choice.experts,
        .shares = choice.shares,
        .routing = routing,
        .bias = biased ? layer.bias(role::choice_bias, {sizes.n_expert}, Need::optional) : nullptr,
        .expert_scales = expert_scales ? layer.weight(*expert_scales, {sizes.n_expert}) : nullptr,
    });
    return choice;
}

Value Experts::mix(const Layer& layer, Value in, Choice choice, Onto onto) const {
    Graph& graph = layer.graph;
    const int n_experts = layer.decoder.sizes.n_expert, n_used = choice.experts.width;
    // A token's row holds a result from each of its experts.
    const int widest = Hyperparameters::max_width / n_used;
    const int stated = layer.decoder.keys.count("expert_feed_forward_length", 0, widest, 0);
    const int width = stated > 0 ? stated : layer.sizes.n_ff;
    if (std::max(width, in.width) > widest)
        fail(Status::bad_format, "expert_used_count is too large for experts so wide");

    const auto bank = [&](const Role& role, int columns, int rows) {
        return layer.linear(role, {columns, rows, n_experts});
    };
    const auto multiply = [&](Value by, op::MatMul::Product product, Activation then = Activation::none) {
        return graph.add_product({.in = by, .products = {product}, .activation = then, .experts = choice.experts});
    };
    // Only a product can clamp both of its factors.
    const bool is_fused = activation != Activation::clamped_swiglu &&
                          (fused ? !layer.has(role::expert_up) : layer.has(role::expert_gate_up));
    const Value hidden =
        is_fused
            ? gate_halves(graph, multiply(in, {bank(role::expert_gate_up, in.width, 2 * width)}), n_used, activation)
            : multiply(in, {bank(role::expert_up, in.width, width), bank(role::expert_gate, in.width, width)},
                       activation);
    const Value results = multiply(hidden, {bank(role::expert_down, width, in.width)});
    return graph.add(op::MixExperts{results, choice.shares, onto.scale, onto.residual, {}}, in.width);
}

Value Experts::apply(const Layer& layer, Value in, Onto onto) const {
    const Value routed = mix(layer, in, route(layer, in), onto);
    if (shared_width == 0) return routed;
    const GatedMlp shared = GatedMlp::shared(shared_width);
    if (!shared_gated) return shared.apply(layer, in, {routed, onto.scale});

    const Value logit = layer.graph.add_product({in, {{{layer.weight(role::shared_router, {in.width})}}}});
    return layer.graph.add_elementwise({logit, Activation::sigmoid, shared.apply(layer, in, {}), onto.scale, routed});
}

Routing stated_routing(const Decoder& decoder, bool sigmoid_by_default) {
    const ArchitectureKeys& keys = decoder.keys;
    const int function = keys.count("expert_gating_func", 0, 2, 0); // unstated, softmax or sigmoid
    Routing routing{.sigmoid = function == 0 ? sigmoid_by_default : function == 2,
                    .scale = keys.positive("expert_weights_scale", 1)};
    const int n_experts = decoder.sizes.n_expert;
    const int n_groups = keys.count("expert_group_count", 0, Hyperparameters::max_experts, 0);
    if (n_groups <= 1 || n_experts == 0) return routing;

    routing.n_groups = n_groups;
    routing.n_open_groups = keys.count("expert_group_used_count", 1, n_groups);
    if (n_experts % n_groups != 0 || n_experts / n_groups * routing.n_open_groups < decoder.sizes.n_expert_used) {
        fail(Status::bad_format, decoder.sizes.n_expert_used, " of ", n_experts, " experts cannot be chosen from ",
             routing.n_open_groups, " of ", n_groups, " equal groups");
    }
    return routing;
}

} // namespace llama
