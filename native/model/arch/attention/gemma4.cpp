// Gemma 4. Its windowed and full layers differ in their heads as well as their RoPE. The small models give each layer
// an embedding of its own, and their later layers reuse earlier keys and values. One large model adds experts.
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "model/blocks.h"

namespace llama::family_gemma4 {

using As = QuantRole;

// clang-format off
constexpr Role
input_table     {"per_layer_token_embd",      "model.embed_tokens_per_layer",        As::embedding},
input_projection{"per_layer_model_proj",      "model.per_layer_model_projection",    As::other},
input_norm      {"per_layer_proj_norm",       "model.per_layer_projection_norm"},
input_gate      {"blk.#.inp_gate",            "model.layers.#.per_layer_input_gate", As::other},
input_output    {"blk.#.proj",                "model.layers.#.per_layer_projection", As::other},
post_input_norm {"blk.#.post_norm",           "model.layers.#.post_per_layer_input_norm"},
router_norm     {"blk.#.ffn_gate_inp.scale",  "model.layers.#.router.scale",            As::exact, ""},
expert_scales   {"blk.#.ffn_down_exps.scale", "model.layers.#.router.per_expert_scale", As::exact, ""},
experts_norm    {"blk.#.pre_ffw_norm_2",      "model.layers.#.pre_feedforward_layernorm_2"},
post_dense_norm {"blk.#.post_ffw_norm_1",     "model.layers.#.post_feedforward_layernorm_1"},
post_experts_norm{"blk.#.post_ffw_norm_2",    "model.layers.#.post_feedforward_layernorm_2"},
layer_scale     {"blk.#.layer_output_scale",  "model.layers.#.layer_scalar"};
// clang-format on

float root(int number) { return std::sqrt(static_cast<float>(number)); }

struct SharingAttention {
    Attention plain;
    std::optional<int> cache; // an earlier layer's

    Value apply(const Layer& layer, Value in, Onto onto) const {
        const KvShape kv = plain.shape(layer);
        const Value attended = plain.attend(layer, plain.norm_heads(layer, project(layer, in, kv)), cache);
        return layer.project(role::attention_output, attended, in.width, onto);
    }

    Attention::Heads project(const Layer& layer, Value in, const KvShape& kv) const {
        const Linear queries = layer.linear(role::query, {in.width, layer.sizes.n_head * kv.key_size});
        if (cache) {
            for (const Role& unused : {role::key, role::value, role::key_norm}) layer.ignore(unused);
            return {layer.graph.add_product({in, {{queries}}}), {}, {}};
        }
        op::MatMul products{in, {{queries}, {layer.linear(role::key, {in.width, kv.n_heads * kv.key_size})}}};
        // A full layer may take its keys, before their norm, as its values.
        const Need need = kv.window == 0 && kv.key_size == kv.value_size ? Need::optional : Need::required;
        if (const Weight* values = layer.weight(role::value, {in.width, kv.n_heads * kv.value_size}, need)) {
            products.products.push_back({{values}});
        }
        const std::vector<Value> outs = layer.graph.add_products(products);
        return {outs[0], outs[1], layer.norm(nullptr, outs.back(), {.size = kv.value_size})};
    }
};

// A dense MLP and experts side by side, each with its own norms.
struct DenseAndExperts {
    Value apply(const Layer& layer, Value in, Onto) const {
        const Experts experts{.activation = Activation::gelu_tanh, .expert_scales = &expert_scales, .fused = true};
        const Value dense = GatedMlp{Activation::gelu_tanh}.apply(layer, layer.norm(&role::mlp_norm, in), {});
        const Experts::Choice choice = experts.route(layer, layer.norm(&router_norm, in), 1 / root(in.width));
        const Value routed = experts.mix(layer, layer.norm(&experts_norm, in), choice, {});
        return layer.norm(&post_experts_norm, routed, {.residual = layer.norm(&post_dense_norm, dense)});
    }
};

// The layer's own embedding of the token, gated by the stream.
struct LayerInput {
    Value own;

    Value apply(const Layer& layer, Value in, Onto onto) const {
        const Value gated = layer.graph.add_elementwise(
            {layer.project(input_gate, in, own.width), Activation::gelu_tanh, own, 1 / std::numbers::sqrt2_v<float>});
        return layer.project(input_output, gated, in.width, onto);
    }
};

// Every layer's own embedding, side by side.
Value layer_inputs(Decoder& decoder, int width) {
    if (decoder.range.begin > 0) fail(Status::unsupported, "its layers need the tokens, so a range must start at 0");
    const Layer outside = decoder.outside();
    const int total = width * decoder.sizes.n_layer;
    const Value projected =
        outside.project(input_projection, decoder.stream, total, {.scale = 1 / root(decoder.stream.width)});
    const Value normed = outside.norm(&input_norm, projected, {.size = width});
    const Weight* const table = outside.weight(input_table, {total, decoder.sizes.n_vocab});
    return decoder.graph.add(op::Lookup{table, op::Lookup::By::token, root(width), normed}, total);
}

// That of the last layer of the same kind among the first `n_owners`.
int shared_cache(const Layer& layer, const std::vector<int>& windows, int n_owners) {
    for (int owner = n_owners - 1; owner >= 0; --owner) {
        if (windows[owner] != windows[layer.index]) continue;
        if (owner >= layer.decoder.range.begin) return layer.decoder.cache_of_layer.at(owner);
        fail(Status::unsupported, "layer ", layer.index, " cannot run apart from layer ", owner,
             ", whose keys it uses");
    }
    fail(Status::bad_format, "shared_kv_layers leaves layer ", layer.index, " no keys to share");
}

void build(Decoder& decoder) {
    using Limits = Hyperparameters;
    const ArchitectureKeys& keys = decoder.keys;
    const int n_owners = decoder.sizes.n_layer - keys.count("attention.shared_kv_layers", 0, decoder.sizes.n_layer, 0);
    const int input_width = keys.count("embedding_length_per_layer_input", 0, Limits::max_head_size, 0);
    const std::vector<int> windows = sliding_windows(decoder, 6);
    const int local_size = keys.count("attention.key_length_swa", 1, Limits::max_head_size);

    decoder.embed(root(decoder.sizes.n_embd));
    const Value inputs = input_width > 0 ? layer_inputs(decoder, input_width) : Value{};
    for (const Layer& layer : decoder.layers()) {
        SharingAttention attention{{.scale = 1, .qk_norm = true, .window = windows[layer.index]}, {}};
        if (attention.plain.window > 0) {
            attention.plain.rope = local_rope(decoder, local_size);
            attention.plain.key_size = local_size;
            attention.plain.value_size = keys.count("attention.value_length_swa", 1, Limits::max_head_size);
        }
        if (layer.index >= n_owners) attention.cache = shared_cache(layer, windows, n_owners);
        layer.add(attention, around_attention);

        decoder.sizes.n_expert > 0 ? layer.add(DenseAndExperts{}, {nullptr, &role::post_mlp_norm})
                                   : layer.add(GatedMlp{Activation::gelu_tanh}, around_mlp);
        if (inputs)
            layer.add(LayerInput{inputs.columns(layer.index * input_width, input_width)}, {nullptr, &post_input_norm});
        if (const Weight* scale = layer.weight(layer_scale, {1}, Need::optional)) {
            decoder.stream = decoder.graph.add_elementwise({.in = decoder.stream, .factor = scale});
        }
    }
    decoder.predict({.cap = keys.positive("final_logit_softcapping", 0)});
}

// A setting that transformers has restated for one layer, if it has.
int of_layer(const Checkpoint& checkpoint, int layer, const char* name, int otherwise) {
    // The layer's number is padded to the width of the largest.
    for (const char* zeros : {"", "0", "00"}) {
        const std::string setting = concat("per_layer_config.", zeros, layer, ".", name);
        if (checkpoint.has(setting)) return checkpoint.count(setting, 1, Hyperparameters::max_head_size);
    }
    return otherwise;
}

// Everything that differs from layer to layer.
void write_layers(Checkpoint& checkpoint, const std::vector<bool>& sliding, int full_size) {
    const int n_layers = static_cast<int>(sliding.size()), local_size = checkpoint.count("head_dim");
    const int n_sharing = checkpoint.count("num_kv_shared_layers", 0, n_layers);
    const bool keys_are_values = checkpoint.flag("attention_k_eq_v");
    checkpoint.alias("num_global_key_value_heads", "num_key_value_heads");

    std::vector<int> key_heads, widths;
    for (int i = 0; i < n_layers; ++i) {
        const int size = sliding[i] ? local_size : full_size;
        if (of_layer(checkpoint, i, "head_dim", size) != size) checkpoint.refuse("more than two sizes of head");
        const bool lacks_values = keys_are_values && !sliding[i], shares = i >= n_layers - n_sharing;
        const int usual_heads = checkpoint.count(lacks_values ? "num_global_key_value_heads" : "num_key_value_heads");
        key_heads.push_back(of_layer(checkpoint, i, "num_key_value_heads", usual_heads));
        widths.push_back(checkpoint.count("intermediate_size") *
                         (shares && checkpoint.flag("use_double_wide_mlp") ? 2 : 1));
        if (shares || lacks_values)
            checkpoint.ignore(concat("model.layers.", i, ".self_attn.", shares ? "[kv]_*" : "v_*"));
    }
    checkpoint.write("feed_forward_length", widths);
    checkpoint.write("attention.head_count_kv", key_heads);
    checkpoint.write("attention.shared_kv_layers", n_sharing);
    checkpoint.write("attention.sliding_window", checkpoint.count("sliding_window"));
    checkpoint.write("attention.sliding_window_pattern", sliding);
    for (const char* key : {"attention.key_length", "attention.value_length"}) {
        checkpoint.write(key, full_size);
        checkpoint.write(concat(key, "_swa"), local_size);
    }
    checkpoint.write("rope.dimension_count_swa", local_size);
}

void convert(Checkpoint& checkpoint) {
    if (checkpoint.text("model_type").starts_with("gemma4_unified")) {
        checkpoint.assume(
            {{"max_position_embeddings", 262144}, {"sliding_window", 1024}, {"hidden_size_per_layer_input", 0}});
    }
    checkpoint.assume({{"vocab_size", 262144},
                       {"max_position_embeddings", 131072},
                       {"hidden_size", 2304},
                       {"intermediate_size", 9216},
                       {"num_hidden_layers", 30},
                       {"num_attention_heads", 8},
                       {"num_key_value_heads", 4},
                       {"head_dim", 256},
                       {"global_head_dim", 512},
                       {"sliding_window", 512},
                       {"num_kv_shared_layers", 0},
                       {"hidden_size_per_layer_input", 256}});
    if (!checkpoint.has("rope.full_attention.rope_type")) {
        checkpoint.assume("rope.full_attention.rope_type", "proportional");
        checkpoint.assume({{"rope.full_attention.partial_rotary_factor", 0.25}, {"rope_theta", 1e6}});
    }
    checkpoint.assume_flag("tie_word_embeddings", true);
    checkpoint.require_activation(Activation::gelu_tanh, "hidden_activation");
    if (checkpoint.flag("attention_bias")) checkpoint.refuse("attention_bias");
    if (checkpoint.has("use_bidirectional_attention") && checkpoint.text("use_bidirectional_attention") == "all") {
        checkpoint.refuse("use_bidirectional_attention");
    }

    std::vector<bool> sliding = checkpoint.sliding_layers([](int layer) { return layer % 6 != 5; });
    sliding.back() = false; // as transformers insists
    const int full_size = of_layer(checkpoint, static_cast<int>(sliding.size()) - 1, "head_dim",
                                   checkpoint.count("global_head_dim", 1, Hyperparameters::max_head_size));
    checkpoint.write_decoder("rope.full_attention", full_size);
    checkpoint.write_local_rope();
    write_layers(checkpoint, sliding, full_size);
    checkpoint.write("embedding_length_per_layer_input", checkpoint.count("hidden_size_per_layer_input", 0));
    checkpoint.write("final_logit_softcapping", checkpoint.real("final_logit_softcapping", 0));
    if (checkpoint.flag("enable_moe_block")) {
        checkpoint.alias("num_experts_per_tok", "top_k_experts");
        checkpoint.write_experts();
    }

    checkpoint.source(role::mlp_norm, "model.layers.#.pre_feedforward_layernorm");
    checkpoint.source(role::router, "model.layers.#.router.proj");
    checkpoint.source(role::expert_gate_up, "model.layers.#.experts.gate_up_proj");
    checkpoint.source(role::expert_down, "model.layers.#.experts.down_proj");
}

Family family() {
    return {{"gemma4", {"gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text"}, build, convert}};
}

} // namespace llama::family_gemma4
