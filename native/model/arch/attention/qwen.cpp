// Qwen 2 and 2.5, whose Q, K and V have biases, and Qwen 3, dense or with experts, which has a norm for each head.
// Their VL models turn each section of a head by its own position: in time, in height or in width.
#include "base/concat.h"
#include "model/blocks.h"

namespace llama::family_qwen {

// Qwen3-VL's deepstack: an image's vector is an embedding, and then an addend for each of the first few layers. Those
// are zeros for tokens. Hidden states do not carry them, so a graph that starts at a later layer is for text.
std::vector<Value> embed_with_addends(Decoder& decoder) {
    const int n_embd = decoder.sizes.n_embd;
    const int most = std::min(decoder.sizes.n_layer, Hyperparameters::max_width / n_embd - 1);
    const int count = decoder.keys.count("n_deepstack_layers", 0, most, 0);
    decoder.embed();
    if (count == 0 || decoder.range.begin > 0) return {};

    Graph& graph = decoder.graph;
    op::Lookup tokens{std::get<op::Input>(graph.ops.back()).table, op::Lookup::By::token};
    graph.ops.pop_back();
    const Value vectors = graph.add(op::Input{.out = {}}, graph.input_width *= 1 + count);
    tokens.residual = vectors.columns(0, n_embd);
    tokens.skips_vectors = true;
    decoder.stream = graph.add(tokens, n_embd);
    std::vector<Value> addends;
    for (int i = 1; i <= count; ++i) addends.push_back(vectors.columns(i * n_embd, n_embd));
    return addends;
}

void build(Decoder& decoder) {
    const std::string& architecture = decoder.keys.architecture();
    const bool is_third = architecture.starts_with("qwen3");
    Rope rope = decoder.sizes.rope;
    if (architecture.find("vl") != std::string::npos) rope.read_sections(decoder.keys, is_third);
    const std::vector<int> windows = sliding_windows(decoder, 0);
    const Experts experts{.normalize = decoder.keys.flag("expert_weights_norm", true)};

    const std::vector<Value> addends = embed_with_addends(decoder);
    for (const Layer& layer : decoder.layers()) {
        layer.add(Attention{.rope = rope, .qk_norm = is_third, .window = windows[layer.index]});
        decoder.sizes.n_expert > 0 ? layer.add(experts) : layer.add(GatedMlp{});
        if (layer.index < std::ssize(addends))
            decoder.stream = layer.graph.add_elementwise({.in = addends[layer.index], .residual = decoder.stream});
    }
    decoder.predict();
}

void convert(Checkpoint& checkpoint) {
    checkpoint.assume({{"vocab_size", 151936},
                       {"max_position_embeddings", 32768},
                       {"intermediate_size", 22016},
                       {"num_key_value_heads", 32},
                       {"sliding_window", 4096},
                       {"max_window_layers", 28}});
    checkpoint.write_llama();
    if (checkpoint.flag("use_sliding_window") && checkpoint.has("sliding_window")) {
        const int first = checkpoint.architecture == "qwen3moe" ? 0 : checkpoint.count("max_window_layers", 0);
        checkpoint.write_windows(checkpoint.sliding_layers([&](int layer) { return layer >= first; }));
    }
}

void convert_2(Checkpoint& checkpoint) {
    convert(checkpoint);
    checkpoint.expect_biases({role::query, role::key, role::value}, true);
}

void convert_3(Checkpoint& checkpoint) {
    checkpoint.assume({{"head_dim", 128}});
    convert(checkpoint);
}

void convert_experts(Checkpoint& checkpoint) {
    checkpoint.assume({{"hidden_size", 2048},
                       {"intermediate_size", 6144},
                       {"num_hidden_layers", 24},
                       {"num_key_value_heads", 4},
                       {"num_experts", 128},
                       {"num_experts_per_tok", 8},
                       {"moe_intermediate_size", 768},
                       {"decoder_sparse_step", 1}});
    if (checkpoint.has("mlp_only_layers")) checkpoint.refuse("mlp_only_layers");
    if (checkpoint.count("decoder_sparse_step") != 1) checkpoint.refuse("a decoder_sparse_step above 1");
    convert(checkpoint);
    checkpoint.write_experts();
    if (!checkpoint.flag("norm_topk_prob")) checkpoint.write("expert_weights_norm", false);
}

void write_sections(Checkpoint& checkpoint, std::vector<int> sections) {
    if (checkpoint.has("rope.mrope_section")) sections = checkpoint.counts("rope.mrope_section");
    if (sections.size() != 3) checkpoint.refuse("an mrope_section for other axes than three");
    sections.push_back(0);
    checkpoint.write("rope.dimension_sections", sections);
}

void convert_2_vl(Checkpoint& checkpoint) {
    checkpoint.assume({{"vocab_size", 152064},
                       {"hidden_size", 8192},
                       {"intermediate_size", 29568},
                       {"num_hidden_layers", 80},
                       {"num_attention_heads", 64},
                       {"num_key_value_heads", 8},
                       {"max_window_layers", 80},
                       {"rms_norm_eps", 1e-5},
                       {"rope_theta", 1e6}});
    convert_2(checkpoint);
    write_sections(checkpoint, {16, 24, 24});
    checkpoint.ignore("visual.*");
}

// What Qwen3-VL's dense models share with those that have experts. It comes first.
void write_3_vl(Checkpoint& checkpoint) {
    constexpr std::string_view deep = "vision_config.deepstack_visual_indexes";
    checkpoint.assume({{"max_position_embeddings", 128000}, {"rope_theta", 5e5}});
    write_sections(checkpoint, {24, 20, 20});
    checkpoint.write("n_deepstack_layers", checkpoint.has(deep) ? static_cast<int>(checkpoint.counts(deep).size()) : 0);
}

void convert_3_vl(Checkpoint& checkpoint) {
    write_3_vl(checkpoint);
    convert_3(checkpoint);
}

// The published checkpoints have their experts transposed.
void convert_vl_experts(Checkpoint& checkpoint) {
    checkpoint.assume({{"intermediate_size", 5632},
                       {"num_attention_heads", 16},
                       {"num_key_value_heads", 16},
                       {"num_experts", 60},
                       {"num_experts_per_tok", 4},
                       {"moe_intermediate_size", 1408}});
    checkpoint.assume_flag("norm_topk_prob", true);
    write_3_vl(checkpoint);
    convert_experts(checkpoint);
    const auto source = [&](const Role& role, const char* stack, const char* columns, const char* last_step) {
        checkpoint.source(role, concat("model.layers.#.mlp.experts.", stack, "; each; columns ",
                                       checkpoint.count(columns), last_step, " | ", role.recipes));
    };
    source(role::expert_gate, "gate_up_proj", "hidden_size", "; half 0");
    source(role::expert_up, "gate_up_proj", "hidden_size", "; half 1");
    source(role::expert_down, "down_proj", "moe_intermediate_size", "");
}

Family family() {
    return {{"qwen2", {"qwen2"}, build, convert_2},
            {"qwen3", {"qwen3"}, build, convert_3},
            {"qwen3moe", {"qwen3_moe"}, build, convert_experts},
            {"qwen2vl", {"qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text"}, build, convert_2_vl},
            {"qwen3vl", {"qwen3_vl", "qwen3_vl_text"}, build, convert_3_vl},
            {"qwen3vlmoe", {"qwen3_vl_moe", "qwen3_vl_moe_text"}, build, convert_vl_experts}};
}

} // namespace llama::family_qwen
