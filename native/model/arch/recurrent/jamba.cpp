// AI21's Jamba: Mamba, with attention in some layers and experts in some, and no positions.
#include "model/blocks.h"
#include "model/blocks/mamba.h"

namespace llama::family_jamba {

void build(Decoder& decoder) {
    // Other converters state no list, and leave it to the tensors.
    const std::vector<bool> stated = decoder.keys.flags("expert_layers", decoder.sizes.n_layer);
    decoder.embed();
    for (const Layer& layer : decoder.layers()) {
        layer.sizes.n_head_kv > 0 ? layer.add(Attention{.rope = Rope{}}) : layer.add(Mamba{Mamba::InnerNorms::learned});
        const bool has_experts = stated.empty() ? layer.has(role::router) : stated[layer.index];
        has_experts ? layer.add(Experts{.normalize = false}) : layer.add(GatedMlp{});
    }
    decoder.predict();
}

std::vector<bool> periodic(const Checkpoint& checkpoint, const std::string& kind) {
    const int period = checkpoint.count(kind + "_layer_period");
    const int offset = checkpoint.count(kind + "_layer_offset", 0, period - 1);
    std::vector<bool> chosen;
    for (int i = 0; i < checkpoint.count("num_hidden_layers"); ++i) chosen.push_back(i % period == offset);
    return chosen;
}

void convert(Checkpoint& checkpoint) {
    checkpoint.assume({{"vocab_size", 65536},
                       {"max_position_embeddings", 262144},
                       {"intermediate_size", 14336},
                       {"num_key_value_heads", 8},
                       {"num_experts", 16},
                       {"num_experts_per_tok", 2},
                       {"attn_layer_period", 8},
                       {"attn_layer_offset", 4},
                       {"expert_layer_period", 2},
                       {"expert_layer_offset", 1},
                       {"mamba_d_state", 16}});
    if (checkpoint.has("sliding_window")) checkpoint.refuse("a sliding_window");
    checkpoint.write_llama();
    write_attending_layers(checkpoint, periodic(checkpoint, "attn"));
    write_mamba(checkpoint);
    if (checkpoint.count("num_experts") > 1) {
        checkpoint.write_experts();
        checkpoint.write("expert_layers", periodic(checkpoint, "expert"));
    }

    checkpoint.source(role::output_norm, "model.final_layernorm");
    checkpoint.source(role::mlp_norm, "model.layers.#.pre_ff_layernorm");
    checkpoint.source(role::mlp_gate, "model.layers.#.feed_forward.gate_proj");
    checkpoint.source(role::mlp_up, "model.layers.#.feed_forward.up_proj");
    checkpoint.source(role::mlp_down, "model.layers.#.feed_forward.down_proj");
    checkpoint.source(role::router, "model.layers.#.feed_forward.router");
    checkpoint.source(role::expert_gate, "model.layers.#.feed_forward.experts.*.gate_proj");
    checkpoint.source(role::expert_up, "model.layers.#.feed_forward.experts.*.up_proj");
    checkpoint.source(role::expert_down, "model.layers.#.feed_forward.experts.*.down_proj");
}

Family family() { return {{"jamba", {"jamba"}, build, convert}}; }

} // namespace llama::family_jamba
