#include "model/blocks/attention.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace llama {
namespace {

// An encoder's layers take turns on one cache, which then stays in the processor's.
int encoder_cache(Decoder& decoder, const KvShape& shape) {
    const auto known = std::ranges::find(decoder.graph.memory.caches, shape);
    return known == decoder.graph.memory.caches.end() ? decoder.graph.memory.add_cache(shape)
                                                      : static_cast<int>(known - decoder.graph.memory.caches.begin());
}

} // namespace

KvShape Attention::shape(const Layer& layer) const {
    const Hyperparameters& sizes = layer.decoder.sizes;
    const auto [n_ff, n_head, n_head_kv] = layer.sizes;
    if (n_head == 0 || n_head_kv == 0)
        fail(Status::bad_format, "layer ", layer.index, " has no heads: check head_count");
    return {n_head_kv, key_size > 0 ? key_size : sizes.key_size, value_size > 0 ? value_size : sizes.value_size, window,
            in_encoder};
}

Attention::Heads Attention::project(const Layer& layer, Value in, int query_parts) const {
    const KvShape kv = shape(layer);
    const int queries = layer.sizes.n_head * query_parts * kv.key_size, keys = kv.n_heads * kv.key_size,
              values = kv.n_heads * kv.value_size;
    if (fused ? !layer.has(role::query) : layer.has(role::query_key_value)) {
        const Value all = layer.project(role::query_key_value, in, queries + keys + values);
        return {all.columns(0, queries), all.columns(queries, keys), all.columns(queries + keys, values)};
    }
    const std::string order = pairs == RopePairs::adjacent ? concat("pair_rotary ", kv.key_size) : "";
    const std::vector<Value> outs = layer.graph.add_products({
        .in = in,
        .products = {{layer.linear(role::query, {in.width, queries}, order)},
                     {layer.linear(role::key, {in.width, keys}, order)},
                     {layer.linear(role::value, {in.width, values})}},
    });
    return {outs[0], outs[1], outs[2]};
}

Attention::Heads Attention::norm_heads(const Layer& layer, Heads heads) const {
    if (!qk_norm) return heads;
    const NormOptions each_head{.size = shape(layer).key_size};
    heads.queries = layer.norm(&role::query_norm, heads.queries, each_head);
    if (heads.keys) heads.keys = layer.norm(&role::key_norm, heads.keys, each_head);
    return heads;
}

Value Attention::attend(const Layer& layer, Heads heads, std::optional<int> given_cache) const {
    Decoder& decoder = layer.decoder;
    const int cache = given_cache  ? *given_cache
                      : in_encoder ? encoder_cache(decoder, shape(layer))
                                   : layer.graph.memory.add_cache(shape(layer));
    decoder.cache_of_layer[layer.index] = cache;
    const KvShape kv = layer.graph.memory.caches[cache];
    const int n_heads = heads.queries.width / kv.key_size;

    const Value angles = decoder.angles(rope.value_or(decoder.sizes.rope));
    if (angles.width > kv.key_size || heads.queries.width % (kv.key_size * kv.n_heads) != 0) {
        fail(Status::bad_format, "the heads of layer ", layer.index, " do not match its RoPE or its keys");
    }
    const Value queries = layer.graph.add(
        op::RopeStore{heads.queries, heads.keys, heads.values, angles, pairs, cache, sharpening}, heads.queries.width);
    return layer.graph.add(
        op::Attention{
            .queries = queries,
            .scale = scale.value_or(1 / std::sqrt(static_cast<float>(kv.key_size))),
            .cache = cache,
            .cap = cap,
            .sinks = sinks ? layer.weight(role::attention_sinks, {n_heads}) : nullptr,
        },
        n_heads * kv.value_size);
}

Value Attention::apply(const Layer& layer, Value in, Onto onto) const {
    const Value attended = attend(layer, norm_heads(layer, project(layer, in)));
    return layer.project(role::attention_output, attended, layer.decoder.sizes.n_embd, onto);
}

std::vector<int> sliding_windows(const Decoder& decoder, int period, int default_window) {
    constexpr std::string_view pattern_key = "attention.sliding_window_pattern";
    const int n_layer = decoder.sizes.n_layer;
    const int window = decoder.keys.count("attention.sliding_window", 0, Hyperparameters::max_length, default_window);
    const std::vector<bool> pattern = decoder.keys.flags(pattern_key, n_layer);
    if (pattern.empty()) period = decoder.keys.count(pattern_key, 0, Hyperparameters::max_layers, period);

    std::vector<int> windows;
    for (int i = 0; i < n_layer; ++i) {
        const bool slides = pattern.empty() ? period == 0 || (i + 1) % period != 0 : pattern[i];
        windows.push_back(slides ? window : 0);
    }
    return windows;
}

Rope local_rope(const Decoder& decoder, int key_size) {
    return {.dimensions = decoder.keys.count("rope.dimension_count_swa", 0, key_size, key_size),
            .base = decoder.keys.positive("rope.freq_base_swa", 10000),
            .divided = false};
}

op::RopeStore::Sharpening stated_sharpening(const Decoder& decoder) {
    const int usual_period = decoder.sizes.rope.original_length;
    return {decoder.keys.positive("attention.temperature_scale", 0),
            decoder.keys.count("attention.temperature_length", 1, Hyperparameters::max_length, usual_period)};
}

} // namespace llama
