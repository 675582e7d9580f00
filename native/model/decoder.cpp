#include "model/decoder.h"

#include <algorithm>

#include "base/error.h"

namespace llama {

using Part = TensorSpec::Part;

constexpr std::string_view labels_key = "classifier.output_labels";

Layer::Layer(Decoder& owner, int number)
    : decoder(owner), graph(owner.graph), index(number),
      sizes(number < 0 ? LayerSizes{} : owner.sizes.layers[std::min(number, owner.sizes.n_layer - 1)]) {}

bool Layer::has(const Role& role) const { return decoder.weights.has(TensorSpec::name_of(role, Part::weight, index)); }

const Weight* Layer::find(const Role& role, Part part, const Shape& shape, Need need, const std::string& steps) const {
    TensorSpec spec(role, part, index, shape);
    spec.optional = need == Need::optional;
    spec.steps = steps;
    return decoder.weights.find(spec);
}

const Weight* Layer::weight(const Role& role, const Shape& shape, Need need) const {
    return find(role, Part::weight, shape, need);
}

const Weight* Layer::bias(const Role& role, const Shape& shape, Need need) const {
    return find(role, Part::bias, shape, need);
}

Linear Layer::linear(const Role& role, const Shape& shape, const std::string& steps) const {
    return {find(role, Part::weight, shape, Need::required, steps),
            find(role, Part::bias, Shape(shape.begin() + 1, shape.end()), Need::optional, steps)};
}

void Layer::ignore(const Role& role) const { decoder.weights.ignore(in_layer(role.name, index) + "."); }

Value Layer::norm(const Role* gain, Value in, NormOptions options) const {
    const int size = options.size > 0 ? options.size : in.width;
    return graph.add_norm({
        .in = in,
        .gain = gain ? weight(*gain, {size}) : nullptr,
        .bias = gain && decoder.centred_norms ? bias(*gain, {size}, Need::optional) : nullptr,
        .epsilon = options.epsilon > 0 ? options.epsilon : decoder.sizes.norm_epsilon,
        .centred = decoder.centred_norms,
        .size = size,
        .residual = options.residual,
    });
}

Value Layer::project(const Role& role, Value in, int rows, Onto onto, Activation activation) const {
    return graph.add_product({in, {{linear(role, {in.width, rows})}}, activation, onto.scale, onto.residual});
}

void Decoder::embed(float scale) {
    embedding_ = outside().weight(role::token_embedding, {sizes.n_embd, sizes.n_vocab});
    stream = graph.add(range.begin == 0 ? op::Input{embedding_, scale, {}} : op::Input{.out = {}}, sizes.n_embd);
    graph.input_width = sizes.n_embd;
    for (int i = 0; i < sizes.n_draft_layers; ++i) weights.ignore(concat("blk.", sizes.n_layer + i, "."));
    if (range.is_draft_head(sizes)) join_tokens_to_stream(scale);
}

void Decoder::join_tokens_to_stream(float scale) {
    const Layer layer(*this, range.begin);
    const Weight* const own = layer.weight(role::draft_embedding, {sizes.n_embd, sizes.n_vocab}, Need::optional);
    const Value embedded = graph.add(op::Lookup{own ? own : embedding_, op::Lookup::By::token, scale}, sizes.n_embd);
    const Value token = layer.norm(&role::draft_token_norm, embedded);
    const Value hidden = layer.norm(&role::draft_hidden_norm, stream);
    const Value both = graph.add_arrangement({{{token, 0, sizes.n_embd, 0}, {hidden, 0, sizes.n_embd, 0}}, 1});
    stream = layer.project(role::draft_input, both, sizes.n_embd);
}

// Where the head has no norm or matrix of its own, the model's serves.
void Decoder::predict_draft() {
    const Layer layer(*this, range.begin);
    const Value hidden = layer.weight(role::draft_output_norm, {sizes.n_embd}, Need::optional)
                             ? layer.norm(&role::draft_output_norm, stream)
                             : outside().norm(&role::output_norm, stream);
    emit(hidden);
    const Weight* matrix = layer.weight(role::draft_output, {sizes.n_embd, sizes.n_vocab}, Need::optional);
    if (!matrix) matrix = outside().weight(role::output_head, {sizes.n_embd, sizes.n_vocab}, Need::optional);
    graph.result = graph.add_product({hidden, {{{matrix ? matrix : embedding_}}}});
    graph.narrow_to_outputs();
}

std::vector<Layer> Decoder::layers() {
    std::vector<Layer> all;
    for (int index = range.begin; index < range.end; ++index) all.emplace_back(*this, index);
    return all;
}

void Decoder::predict(Head head) {
    graph.result = stream;
    if (range.end < sizes.n_layer) return;
    if (range.is_draft_head(sizes)) return predict_draft();

    const Value hidden = head.norm ? outside().norm(head.norm, stream) : stream;
    emit(hidden);
    if (has_classifier()) {
        outside().ignore(role::output_head);
        classify(hidden);
    } else {
        graph.result = logits(hidden, head);
    }
    graph.narrow_to_outputs();
}

// Absent for an embedder that was saved without its head.
Value Decoder::logits(Value hidden, Head head) {
    const Weight* const own = outside().weight(role::output_head, {sizes.n_embd, sizes.n_vocab}, Need::optional);
    if (!own && !keys.flag("tied_output", true)) return {};
    const Value scores = graph.add_product({
        .in = hidden,
        .products = {{{own ? own : embedding_}}},
        .scale = head.cap > 0 ? head.scale / head.cap : head.scale,
    });
    if (head.cap > 0) return graph.add_elementwise({.in = scores, .activation = Activation::tanh, .scale = head.cap});
    return scores;
}

void Decoder::add_positions() {
    graph.max_positions = sizes.n_ctx_train;
    if (range.begin > 0) return;
    const Weight* const table = outside().weight(role::position_embedding, {sizes.n_embd, sizes.n_ctx_train});
    stream = graph.add(op::Lookup{table, op::Lookup::By::position, 1, stream}, sizes.n_embd);
}

bool Decoder::has_classifier() { return keys.has(labels_key) || outside().has(role::classifier); }

void Decoder::classify(Value hidden) {
    const std::vector<std::string>* const labels = keys.metadata.texts(keys.full_name(labels_key));
    graph.n_classes = labels ? static_cast<int>(labels->size()) : 1;
    graph.result = outside().project(role::classifier, hidden, graph.n_classes);
    if (!labels || *labels != std::vector<std::string>{"yes", "no"}) return;

    // A language model that is asked whether a document is relevant: its scores are the answers' probabilities.
    const Value swapped = graph.add_arrangement({{{graph.result, 1, 1, 0}, {graph.result, 0, 1, 0}}, 1});
    const Value leads = graph.add_elementwise({.in = swapped, .scale = -1, .residual = graph.result});
    graph.result = graph.add_elementwise({.in = leads, .activation = Activation::sigmoid});
}

void Decoder::emit(Value hidden) {
    graph.ops.push_back(op::Emit{hidden});
    graph.embedding_width = hidden.width;
}

void Decoder::end_encoder() {
    graph.narrow_to_outputs();
    graph.n_encoder_ops = graph.ops.size();
    angles_.clear();
}

Value Decoder::angles(const Rope& rope) {
    if (Rope::checked_dimensions(rope.dimensions) == 0) return {};
    const auto known = std::ranges::find(angles_, rope, &std::pair<Rope, Value>::first);
    if (known != angles_.end()) return known->second;
    const op::RopeAngles op{rope.frequencies(rope_divisors(rope)), rope.total_magnitude(), rope.axes};
    return angles_.emplace_back(rope, graph.add(op, rope.dimensions)).second;
}

std::span<const float> Decoder::rope_divisors(const Rope& rope) {
    if (!rope.divided) return {};
    const auto read = [&](const Role& role) {
        TensorSpec spec(role, Part::weight, -1, {rope.dimensions / 2});
        spec.optional = true;
        return weights.constants(spec);
    };
    const auto usual = read(role::rope_divisors);
    const auto for_long = read(role::long_rope_divisors), for_short = read(role::short_rope_divisors);
    return !usual.empty() ? usual : sizes.n_ctx > rope.original_length ? for_long : for_short;
}

} // namespace llama
