#include "model/decoder.h"

#include <cmath>

namespace llama {

bool Layer::has_experts() const { return decoder.sizes.n_expert > 0; }

Value Layer::normed(const Role& gain) const { return decoder.normed(gain, index); }

Linear Layer::linear(const Role& role, int rotary_rows) const {
    const auto find = [&](TensorSpec::Part part) {
        TensorSpec spec(role, part, decoder.sizes, index);
        spec.optional = part == TensorSpec::Part::bias;
        if (rotary_rows > 0) {
            spec.transform = Transform::pair_rotary;
            spec.group_rows = rotary_rows;
        }
        return decoder.weights_.find(spec);
    };
    return {find(TensorSpec::Part::weight), find(TensorSpec::Part::bias)};
}

void Layer::project_onto_stream(Value in, Linear output) const {
    // Once the last layer has mixed the tokens, only those whose logits are wanted matter.
    if (index == decoder.sizes.n_layer - 1) {
        in = decoder.outputs_of(in);
        decoder.stream = decoder.outputs_of(decoder.stream);
    }
    decoder.stream = decoder.graph.add_product(
        {.in = in, .products = {{output}}, .scale = decoder.residual_scale, .residual = decoder.stream});
}

void Decoder::embed(float scale) {
    embedding_ = weight(role::token_embedding);
    stream = graph.new_value(sizes.n_embd);
    graph.ops.push_back(range_.begin == 0 ? op::Input{embedding_, scale, stream} : op::Input{.out = stream});
}

std::vector<Layer> Decoder::layers() {
    std::vector<Layer> all;
    for (int index = range_.begin; index < range_.end; ++index) all.emplace_back(*this, index);
    return all;
}

void Decoder::predict(float scale) {
    graph.result = stream;
    if (range_.end < sizes.n_layer) return;

    stream = outputs_of(stream);
    const Value hidden = normed(role::output_norm);
    const Weight* head = weight(role::output_head, true);
    graph.result = graph.add_product({.in = hidden, .products = {{{head ? head : embedding_}}}, .scale = scale});
}

Value Decoder::rope_angles() {
    if (rope_angles_ || sizes.rope_dimensions == 0) return rope_angles_;

    std::vector<float> frequencies;
    for (int i = 0; i < sizes.rope_dimensions; i += 2) {
        const float exponent = static_cast<float>(i) / static_cast<float>(sizes.rope_dimensions);
        frequencies.push_back(sizes.rope_scale / std::pow(sizes.rope_base, exponent));
    }
    rope_angles_ = graph.new_value(sizes.rope_dimensions);
    graph.ops.push_back(op::RopeAngles{std::move(frequencies), weight(role::rope_divisors, true), rope_angles_});
    return rope_angles_;
}

const Weight* Decoder::weight(const Role& role, bool optional, int layer) {
    TensorSpec spec(role, TensorSpec::Part::weight, sizes, layer);
    spec.optional = optional;
    return weights_.find(spec);
}

Value Decoder::normed(const Role& gain, int layer) {
    const Value out = graph.new_value(stream.width, stream.rows);
    graph.ops.push_back(op::Norm{stream, weight(gain, false, layer), sizes.norm_epsilon, out});
    return out;
}

Value Decoder::outputs_of(Value value) {
    if (value.rows == Rows::outputs) return value;
    const Value out = graph.new_value(value.width, Rows::outputs);
    graph.ops.push_back(op::SelectOutputs{value, out});
    return out;
}

} // namespace llama
