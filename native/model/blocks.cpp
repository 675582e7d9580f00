#include "model/blocks.h"

#include <cmath>

namespace llama {

float Attention::usual_scale(const Hyperparameters& sizes) { return 1 / std::sqrt(static_cast<float>(sizes.key_size)); }

void Attention::build(const Layer& layer) const {
    Graph& graph = layer.decoder.graph;
    const Hyperparameters& sizes = layer.decoder.sizes;
    graph.memory[layer.index] = {sizes.n_head_kv, sizes.key_size, sizes.value_size};

    const Value angles = rope ? layer.decoder.rope_angles() : Value{};
    const int rotary_rows = pairs == RopePairs::adjacent ? sizes.key_size : 0;
    const std::vector<Value> qkv = graph.add_products({
        .in = layer.normed(role::attention_norm),
        .products = {{layer.linear(role::query, rotary_rows)},
                     {layer.linear(role::key, rotary_rows)},
                     {layer.linear(role::value)}},
    });

    const Value queries = graph.new_value(qkv[0].width);
    graph.ops.push_back(op::RopeStore{qkv[0], qkv[1], qkv[2], angles, pairs, layer.index, queries});

    const Value attended = graph.new_value(role::attended(sizes));
    graph.ops.push_back(op::Attention{queries, scale.value_or(usual_scale(sizes)), layer.index, attended});

    layer.project_onto_stream(attended, layer.linear(role::attention_output));
}

void GatedMlp::build(const Layer& layer) const {
    const Value hidden = layer.decoder.graph.add_product({
        .in = layer.normed(role::mlp_norm),
        .products = {{.linear = layer.linear(role::mlp_up), .gate = layer.linear(role::mlp_gate)}},
        .activation = activation,
    });
    layer.project_onto_stream(hidden, layer.linear(role::mlp_down));
}

void Experts::build(const Layer& layer) const {
    Decoder& decoder = layer.decoder;
    Graph& graph = decoder.graph;

    const Value in = layer.normed(role::mlp_norm);
    const Value logits = graph.add_product({.in = in, .products = {{layer.linear(role::router)}}});
    const Value experts = graph.new_value(decoder.sizes.n_expert_used, in.rows);
    const Value shares = graph.new_value(decoder.sizes.n_expert_used, in.rows);
    graph.ops.push_back(op::Route{logits, normalize, experts, shares});

    const Value hidden = graph.add_product({
        .in = in,
        .products = {{.linear = layer.linear(role::expert_up), .gate = layer.linear(role::expert_gate)}},
        .activation = activation,
        .experts = experts,
    });
    const Value results =
        graph.add_product({.in = hidden, .products = {{layer.linear(role::expert_down)}}, .experts = experts});

    const Value mixed = graph.new_value(in.width, in.rows);
    graph.ops.push_back(op::MixExperts{results, shares, decoder.residual_scale, decoder.stream, mixed});
    decoder.stream = mixed;
}

} // namespace llama
