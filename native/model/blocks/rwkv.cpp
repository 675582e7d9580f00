#include "model/blocks/rwkv.h"

#include "base/error.h"

namespace llama {
namespace {

using role::As;

// clang-format off
constexpr Role
embedding_norm{"token_embd_norm",              "model.layers.0.pre_norm | model.layers.0.pre_ln"},
head_norm     {"blk.#.time_mix_ln",            "model.layers.#.attn.g_norm | model.layers.#.attention.ln_x"},
up_blend      {"blk.#.channel_mix_lerp_k",     "model.layers.#.ffn.x_k | model.layers.#.feed_forward.time_maa_k"},
gate_blend    {"blk.#.channel_mix_lerp_r",     "model.layers.#.feed_forward.time_maa_r"},
up            {"blk.#.channel_mix_key",        "model.layers.#.ffn.key"
                                               " | model.layers.#.feed_forward.key", As::other},
down          {"blk.#.channel_mix_value",      "model.layers.#.ffn.value"
                                               " | model.layers.#.feed_forward.value", As::other},
gate          {"blk.#.channel_mix_receptance", "model.layers.#.feed_forward.receptance", As::other};
// clang-format on

} // namespace

TokenShift::TokenShift(Graph& graph, Value in)
    : graph_(graph), in_(in), difference_(add_convolution(graph, {.in = in, .fixed_taps = {1, -1}})) {}

Value TokenShift::blend(Operand shares) const {
    return graph_.add_elementwise({.in = difference_, .factor = shares, .residual = in_});
}

std::vector<Value> TokenShift::blends(Operand shares, int count) const {
    const int width = in_.width;
    const auto repeated = [&](Value value) { return graph_.add_arrangement({{{value, 0, width, 0}}, count}); };
    const Value all =
        graph_.add_elementwise({.in = repeated(difference_), .factor = shares, .residual = repeated(in_)});
    std::vector<Value> each;
    for (int i = 0; i < count; ++i) each.push_back(all.columns(i * width, width));
    return each;
}

Value ChannelMix::apply(const Layer& layer, Value in, Onto onto) const {
    const TokenShift shift(layer.graph, in);
    const auto blend = [&](const Role& role) { return shift.blend(layer.weight(role, {in.width})); };
    const Value hidden = layer.project(up, blend(up_blend), layer.sizes.n_ff, {}, Activation::relu_squared);
    if (!gated) return layer.project(down, hidden, in.width, onto);
    return layer.graph.add_elementwise({layer.project(gate, blend(gate_blend), in.width), Activation::sigmoid,
                                        layer.project(down, hidden, in.width), onto.scale, onto.residual});
}

int rwkv_head_count(const Decoder& decoder) {
    const int size = decoder.keys.count("wkv.head_size", 1, Hyperparameters::max_head_size);
    if (decoder.sizes.n_embd % size != 0) fail(Status::bad_format, "wkv.head_size does not divide embedding_length");
    return decoder.sizes.n_embd / size;
}

Value norm_rwkv_heads(const Layer& layer, Value scanned, Value residual) {
    return layer.graph.add_norm({
        .in = scanned,
        .gain = layer.weight(head_norm, {scanned.width}),
        .bias = layer.bias(head_norm, {scanned.width}),
        .epsilon = 64e-5f,
        .centred = true,
        .size = scanned.width / rwkv_head_count(layer.decoder),
        .residual = residual,
    });
}

void embed_for_rwkv(Decoder& decoder) {
    decoder.centred_norms = true;
    decoder.embed();
    if (decoder.range.begin == 0) decoder.stream = decoder.outside().norm(&embedding_norm, decoder.stream);
}

void write_rwkv(Checkpoint& checkpoint, std::string_view blend_stem, std::string_view blends) {
    checkpoint.assume({{"layer_norm_epsilon", 1e-5}, {"head_size", 64}});
    write_without_attention(checkpoint);
    checkpoint.write("attention.layer_norm_epsilon", checkpoint.real("layer_norm_epsilon"));
    checkpoint.write("wkv.head_size", checkpoint.count("head_size"));

    checkpoint.source(role::token_embedding, "model.embeddings");
    checkpoint.source(role::attention_norm, "model.layers.#.attn_norm | model.layers.#.ln1");
    checkpoint.source(role::output_norm, "model.norm | model.ln_out");
    checkpoint.source(role::output_head, "lm_head | head");
    for (int layer = 0; layer < checkpoint.count("num_hidden_layers"); ++layer) {
        for (size_t i = 0; i < blends.size(); ++i) {
            checkpoint.rename(concat(in_layer(blend_stem, layer), blends[i]),
                              concat("model.layers.", layer, ".blend.", i));
        }
    }
}

} // namespace llama
