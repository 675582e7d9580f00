#include "media/builder.h"

#include "base/error.h"

namespace llama::media {

Builder::Builder(const gguf::File& file, WeightSource& source, Modality modality, bool has_layers)
    : keys(file.metadata), file_(file), source_(source), modality_(modality) {
    using Limits = Hyperparameters;
    sizes.n_embd = count("embedding_length", 1, 1 << 16);
    sizes.norm_epsilon = keys.positive(key("attention.layer_norm_epsilon"));
    if (!has_layers) return;
    sizes.n_layer = count("block_count", 1, Limits::max_layers);
    sizes.n_head = count("attention.head_count", 1, Limits::max_heads);
    sizes.n_head_kv = count("attention.head_count_kv", 1, sizes.n_head, sizes.n_head);
    sizes.key_size = sizes.value_size =
        count("attention.head_dim", 1, Limits::max_head_size, sizes.n_embd / sizes.n_head);
    const int n_ff = count("feed_forward_length", 0, Limits::max_width);
    sizes.layers.assign(sizes.n_layer, {n_ff, sizes.n_head, sizes.n_head_kv});
}

std::string Builder::key(std::string_view name) const { return concat(key_name(modality_), ".", name); }

std::string Builder::full_name(const std::string& name) const {
    return name.starts_with("mm.") || name.starts_with("model.") ? name : concat(tower_prefix(modality_), name);
}

const Weight* Builder::find(const TensorSpec& spec) {
    TensorSpec named = spec;
    named.name = full_name(spec.name);
    return source_.find(named);
}

int Builder::extent(const Role& role, int layer, int dimension) const {
    const auto* const tensor = file_.find_tensor(full_name(TensorSpec::name_of(role, TensorSpec::Part::weight, layer)));
    return tensor ? static_cast<int>(std::min<int64_t>(tensor->shape[dimension], Hyperparameters::max_width)) : 0;
}

int Builder::output_width(const Role& role) const {
    const int rows = extent(role, -1, 1);
    return rows > 0 ? rows : count("projection_dim", 1, Hyperparameters::max_width);
}

const Graph& Builder::stage(int input_width, const std::function<void(Decoder&)>& compose) {
    Decoder decoder(keys, sizes, *this, {0, sizes.n_layer});
    decoder.stream = decoder.graph.add(op::Input{.out = {}}, decoder.graph.input_width = input_width);
    compose(decoder);
    decoder.graph.result = decoder.stream;
    decoder.end_encoder();
    return stages_.emplace_back(std::move(decoder.graph));
}

Linear Builder::convolution(const Layer& layer, const Role& role, const Shape& shape, const Shape& bias_shape) {
    Weight matrix = *layer.weight(role, shape);
    matrix.columns = static_cast<int>(matrix.columns * matrix.n_rows() / shape.back());
    matrix.rows = static_cast<int>(shape.back());
    matrix.experts = 1;
    const Weight* bias = layer.bias(role, bias_shape.empty() ? Shape{shape.back()} : bias_shape, Need::optional);
    if (bias && bias->rows > 1) bias = weight_from(values_of(*bias, 1), bias->name);
    return {&derived_.emplace_back(std::move(matrix)), bias};
}

Rows Builder::values_of(const Weight& weight, int n_rows) const {
    Rows rows(n_rows, static_cast<int>(weight.columns * weight.n_rows() / n_rows));
    if (weight.data) rows.values = weight.decoded();
    return rows;
}

const Weight* Builder::weight_from(Rows rows, const std::string& name) {
    const Rows& kept = derived_values_.emplace_back(std::move(rows));
    return &derived_.emplace_back(Weight{.name = name,
                                         .columns = kept.width,
                                         .rows = kept.count(),
                                         .data = reinterpret_cast<const std::byte*>(kept.values.data())});
}

} // namespace llama::media
