// Qwen 2 and 2.5, whose Q, K and V have biases, and Qwen 3, dense or with experts, which has a norm for each head.
#include "model/blocks.h"

namespace llama::family_qwen {

void build(Decoder& decoder) {
    const bool qk_norm = decoder.keys.architecture() != "qwen2";
    const std::vector<int> windows = sliding_windows(decoder, 0);
    const Experts experts{.normalize = decoder.keys.flag("expert_weights_norm", true)};

    decoder.embed();
    for (const Layer& layer : decoder.layers()) {
        layer.add(Attention{.qk_norm = qk_norm, .window = windows[layer.index]});
        decoder.sizes.n_expert > 0 ? layer.add(experts) : layer.add(GatedMlp{});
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

Family family() {
    return {{"qwen2", {"qwen2"}, build, convert_2},
            {"qwen3", {"qwen3"}, build, convert_3},
            {"qwen3moe", {"qwen3_moe"}, build, convert_experts}};
}

} // namespace llama::family_qwen
