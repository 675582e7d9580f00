#include "media/tower.h"

#include "base/error.h"

namespace llama::media::tower {

Value SelfAttention::apply(const Layer& layer, Value in, Onto onto) const {
    const Value attended = inner.attend(layer, inner.norm_heads(layer, inner.project(layer, in)));
    return layer.project(attention_output, attended, in.width, onto);
}

FeedForward::FeedForward(const Builder& builder) : width(builder.sizes.layers.front().n_ff) {
    if (builder.keys.flag("use_gelu", false)) activation = Activation::gelu_tanh;
    if (builder.keys.flag("use_silu", false)) activation = Activation::silu;
    const int columns = builder.extent(*up, 0, 0);
    if (columns > 0 && columns != builder.sizes.n_embd) std::swap(up, down);
    if (columns > 0) width = builder.extent(*up, 0, 1);
}

Value FeedForward::apply(const Layer& layer, Value in, Onto onto) const {
    if (activation) return layer.project(*down, layer.project(*up, in, width, {}, *activation), in.width, onto);
    constexpr float slope = 1.702f;
    const Value steeper = layer.project(*up, in, width, {.scale = slope});
    const Value hidden =
        layer.graph.add_elementwise({.in = steeper, .activation = Activation::silu, .scale = 1 / slope});
    return layer.project(*down, hidden, in.width, onto);
}

void add_layers(Decoder& decoder, const FeedForward& mlp) {
    decoder.centred_norms = true;
    for (const Layer& layer : decoder.layers()) {
        layer.add(SelfAttention{});
        layer.add(mlp);
    }
}

void write_sizes(Checkpoint& checkpoint, Modality modality) {
    const std::string kind = key_name(modality);
    for (const auto& [key, setting] : {std::pair{"embedding_length", "hidden_size"},
                                       {"feed_forward_length", "intermediate_size"},
                                       {"block_count", "num_hidden_layers"},
                                       {"attention.head_count", "num_attention_heads"}}) {
        checkpoint.write(concat(kind, ".", key), checkpoint.count(concat(kind, "_config.", setting)));
    }
    checkpoint.write(kind + ".attention.layer_norm_epsilon", checkpoint.real(kind + "_config.layer_norm_eps"));
    checkpoint.write(kind + ".projection_dim", checkpoint.count("projection_width"));
}

void convert_clip(Checkpoint& checkpoint, const std::string& prefix) {
    write_sizes(checkpoint, Modality::image);
    const bool is_quick = checkpoint.says("vision_config.hidden_act", "quick_gelu");
    if (!is_quick) checkpoint.require_activation(Activation::gelu_tanh, "vision_config.hidden_act");
    checkpoint.write("use_gelu", !is_quick);

    checkpoint.rename(prefix + "vision_model.", "tower.");
    checkpoint.rename(prefix, "tower.");
    checkpoint.ignore("tower.head.*");
    checkpoint.ignore("tower.embeddings.position_ids");
    checkpoint.source(role::position_embedding, "tower.embeddings.position_embedding");
    for (const auto& [role, name] : {std::pair{role::query, "self_attn.q_proj"},
                                     {role::key, "self_attn.k_proj"},
                                     {role::value, "self_attn.v_proj"},
                                     {role::mlp_up, "mlp.fc1"},
                                     {role::mlp_down, "mlp.fc2"}}) {
        checkpoint.source(role, concat("tower.encoder.layers.#.", name));
    }
}

} // namespace llama::media::tower
