// Gemma 4: a tower like the language model's layers, with RoPE on two axes, and squares of patches averaged. In the
// small models, each product's input and output are clipped.
#include <cmath>
#include <limits>

#include "base/error.h"
#include "media/families/gemma4_grid.h"

namespace llama::media::family_gemma4 {

using As = QuantRole;
using Bounds = std::optional<op::Elementwise::Bounds>;

// A matrix, beside which a file may keep the bounds of its input and of its output.
class ClippedRole {
public:
    enum Side { input, output };

    ClippedRole(std::string_view name, std::string_view module, QuantRole quant_role)
        : matrix_recipe_(concat("tower.encoder.layers.#.", module, ".linear")),
          matrix_{name, matrix_recipe_, quant_role} {
        for (size_t i = 0; i < suffixes.size(); ++i)
            limit_recipes_[i] = concat("tower.encoder.layers.#.", module, suffixes[i]);
    }

    const Role& matrix() const { return matrix_; }

    Bounds bounds(const Layer& layer, Side side) const {
        constexpr float most = std::numeric_limits<float>::max();
        const std::optional<float> lowest = limit(layer, 2 * side), highest = limit(layer, 2 * side + 1);
        if (!lowest && !highest) return {};
        const op::Elementwise::Bounds both{std::max(lowest.value_or(-most), -most),
                                           std::min(highest.value_or(most), most)};
        if (both.lowest <= both.highest) return both;
        fail(Status::bad_format, "the tensor 'v.", in_layer(matrix_.name, layer.index), suffixes[2 * side],
             "' must not be above its maximum");
    }

private:
    static constexpr std::array suffixes{".input_min", ".input_max", ".output_min", ".output_max"};

    std::optional<float> limit(const Layer& layer, int which) const {
        const Role role{matrix_.name, limit_recipes_[which], As::exact, suffixes[which]};
        const Weight* const weight = layer.weight(role, {1}, Need::optional);
        return weight && weight->data ? std::optional(weight->decoded().front()) : std::nullopt;
    }

    const std::string matrix_recipe_;
    const Role matrix_;
    std::array<std::string, suffixes.size()> limit_recipes_;
};

// clang-format off
const ClippedRole
query           {"blk.#.attn_q",   "self_attn.q_proj", As::query},
key             {"blk.#.attn_k",   "self_attn.k_proj", As::key},
value           {"blk.#.attn_v",   "self_attn.v_proj", As::value},
attention_output{"blk.#.attn_out", "self_attn.o_proj", As::attention_output},
mlp_gate        {"blk.#.ffn_gate", "mlp.gate_proj",    As::gate},
mlp_up          {"blk.#.ffn_up",   "mlp.up_proj",      As::up},
mlp_down        {"blk.#.ffn_down", "mlp.down_proj",    As::down};

constexpr Role
post_attention_norm{"blk.#.attn_post_norm", "tower.encoder.layers.#.post_attention_layernorm"},
post_mlp_norm      {"blk.#.ffn_post_norm",  "tower.encoder.layers.#.post_feedforward_layernorm"},
layer_scale        {"blk.#.out_scale",      "tower.encoder.layers.#.layer_scalar"},
standard_bias      {"std_bias",             "tower.std_bias",  As::exact, ""},
standard_scale     {"std_scale",            "tower.std_scale", As::exact, ""};
// clang-format on

constexpr std::string_view rope_base_key = "vision.llama_engine.rope_base";
constexpr float published_rope_base = 100;

Value clipped(const Layer& layer, Value in, Bounds bounds) {
    return bounds ? layer.graph.add_elementwise({.in = in, .bounds = bounds}) : in;
}

Value project(const Layer& layer, const ClippedRole& role, Value in, int rows) {
    const Value out = layer.project(role.matrix(), clipped(layer, in, role.bounds(layer, ClippedRole::input)), rows);
    return clipped(layer, out, role.bounds(layer, ClippedRole::output));
}

struct GridAttention {
    Attention inner;

    Value apply(const Layer& layer, Value in, Onto) const {
        const int size = layer.decoder.sizes.key_size, kv_width = layer.sizes.n_head_kv * size;
        const Attention::Heads heads =
            inner.norm_heads(layer, {project(layer, query, in, layer.sizes.n_head * size),
                                     project(layer, key, in, kv_width), project(layer, value, in, kv_width)});
        const Value attended = inner.attend(layer, {paired(layer, heads.queries), paired(layer, heads.keys),
                                                    layer.norm(nullptr, heads.values, {.size = size})});
        return project(layer, attention_output, attended, in.width);
    }

    // Each axis has half a head, and pairs the halves of that. With the middle quarters swapped, a head's halves pair.
    static Value paired(const Layer& layer, Value heads) {
        const int size = layer.decoder.sizes.key_size;
        const auto quarter = [&](int i) { return op::Arrange::Piece{heads, i * size / 4, size / 4, size}; };
        return layer.graph.add_arrangement({{quarter(0), quarter(2), quarter(1), quarter(3)}, heads.width / size});
    }
};

struct ClippedMlp {
    Value apply(const Layer& layer, Value in, Onto) const {
        const Value gate = project(layer, mlp_gate, in, layer.sizes.n_ff);
        const Value up = project(layer, mlp_up, in, layer.sizes.n_ff);
        return project(layer, mlp_down, layer.graph.add_elementwise({gate, Activation::gelu_tanh, up}), in.width);
    }
};

class Gemma4 final : public gemma4::GridEncoder {
public:
    explicit Gemma4(Builder& builder)
        : GridEncoder(builder),
          embedder_(builder.stage(pixels_.patch_width(), [&](Decoder& decoder) { embed(builder, decoder); })),
          tower_(builder.stage(builder.sizes.n_embd, [&](Decoder& decoder) { add_layers(decoder); })),
          head_(builder.stage(builder.sizes.n_embd, [&](Decoder& decoder) { add_head(decoder); })) {
        usual_rows = usual_budget_ * square_side_ * square_side_;
        // Whatever the file does to pixels, the tower then takes 2 x - 1.
        for (int channel = 0; channel < 3; ++channel) {
            pixels_.deviations[channel] /= 2;
            pixels_.means[channel] += pixels_.deviations[channel];
        }
    }

private:
    void embed(Builder& builder, Decoder& decoder) {
        const int side = pixels_.patch_size;
        const Linear kernels =
            builder.convolution(decoder.outside(), tower::patches, {side, side, 3, builder.sizes.n_embd});
        decoder.stream = decoder.graph.add_product({decoder.stream, {{kernels}}});
        add_position(decoder, 0);
    }

    void add_layers(Decoder& decoder) {
        const Rope rope =
            Rope::of_grid(decoder.sizes.key_size, decoder.keys.positive(rope_base_key, published_rope_base));
        add_position(decoder, 1);
        for (const Layer& layer : decoder.layers()) {
            layer.add(GridAttention{{.rope = rope, .scale = 1, .qk_norm = true, .in_encoder = true}},
                      {&tower::attention_norm, &post_attention_norm});
            layer.add(ClippedMlp{}, {&tower::mlp_norm, &post_mlp_norm});
            if (const Weight* scale = layer.weight(layer_scale, {1}, Need::optional))
                decoder.stream = decoder.graph.add_elementwise({.in = decoder.stream, .factor = scale});
        }
    }

    void add_head(Decoder& decoder) const {
        Graph& graph = decoder.graph;
        const int n_embd = decoder.sizes.n_embd;
        const Weight* const bias = decoder.outside().weight(standard_bias, {n_embd}, Need::optional);
        const Weight* const scale = decoder.outside().weight(standard_scale, {n_embd}, Need::optional);
        // scale * (root * x - bias), by way of its negative, as an op can only add a bias.
        const Value negative = graph.add_elementwise(
            {.in = decoder.stream, .scale = -std::sqrt(static_cast<float>(n_embd)), .residual = bias});
        decoder.stream = graph.add_elementwise({.in = negative, .factor = scale, .scale = -1});
        add_projection(decoder);
    }

    Rows encode(Runner& runner, ImageView image) const override {
        const PatchOrder order(patches_in(image), square_side_);
        const Rows embedded = runner.run(embedder_, pixels_.patches(image, order), {order.x});
        const Rows features = runner.run(tower_, embedded, {order.y, {order.x.data(), order.y.data()}});
        return runner.run(head_, averaged(features, square_side_ * square_side_));
    }

    const Graph &embedder_, &tower_, &head_;
};

void convert(Checkpoint& checkpoint) {
    checkpoint.alias("vision_config.rope_parameters.rope_theta", "vision_config.rope_theta");
    checkpoint.assume({{"vision_config.hidden_size", 768},
                       {"vision_config.intermediate_size", 3072},
                       {"vision_config.num_hidden_layers", 16},
                       {"vision_config.num_attention_heads", 12},
                       {"vision_config.num_key_value_heads", 12},
                       {"vision_config.head_dim", 64},
                       {"vision_config.position_embedding_size", 10240},
                       {"vision_config.rope_parameters.rope_theta", published_rope_base},
                       {"text_config.hidden_size_per_layer_input", 256},
                       {"text_config.pad_token_id", 0}});
    // An image's vectors take the padding token's embedding in each layer, and a batch of vectors counts as token 0.
    if (checkpoint.count("text_config.hidden_size_per_layer_input", 0) > 0 &&
        checkpoint.count("text_config.pad_token_id", 0) != 0)
        checkpoint.refuse("a pad_token_id other than 0");
    checkpoint.require_activation(Activation::gelu_tanh, "vision_config.hidden_activation");

    gemma4::write_grid(checkpoint, "vision_config.position_embedding_size");
    checkpoint.alias("vision_config.layer_norm_eps", "vision_config.rms_norm_eps");
    tower::write_sizes(checkpoint, Modality::image);
    checkpoint.write("vision.attention.head_count_kv", checkpoint.count("vision_config.num_key_value_heads"));
    checkpoint.write("vision.attention.head_dim", checkpoint.count("vision_config.head_dim"));
    checkpoint.write(rope_base_key, checkpoint.real("vision_config.rope_parameters.rope_theta"));
    checkpoint.write("use_gelu", true);

    checkpoint.rename("vision_tower.", "tower.");
    checkpoint.rename("embed_vision.", "head.");
    const int side = checkpoint.count("vision_config.patch_size");
    checkpoint.source(tower::patches,
                      concat("tower.patch_embedder.input_proj; reshape -1 ", side, " ", side, " 3; transpose 0 3 1 2"));
    checkpoint.source(role::position_embedding, "tower.patch_embedder.position_embedding_table");
    for (const auto& [role, name] : {std::pair{tower::attention_norm, "input_layernorm"},
                                     {role::query_norm, "self_attn.q_norm"},
                                     {role::key_norm, "self_attn.k_norm"},
                                     {tower::mlp_norm, "pre_feedforward_layernorm"}}) {
        checkpoint.source(role, concat("tower.encoder.layers.#.", name));
    }
}

std::vector<EncoderFamily> families() { return {{"gemma4v", Modality::image, {"gemma4"}, build<Gemma4>, convert}}; }

} // namespace llama::media::family_gemma4
