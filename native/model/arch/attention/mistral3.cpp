// Ministral 3 and Devstral 2: Llama with YaRN, and queries that grow with their position.
#include "model/blocks.h"

namespace llama::family_mistral3 {

void build(Decoder& decoder) {
    const std::vector<int> windows = sliding_windows(decoder, 0);
    decoder.embed();
    for (const Layer& layer : decoder.layers()) {
        layer.add(Attention{
            .pairs = RopePairs::adjacent, .window = windows[layer.index], .sharpening = stated_sharpening(decoder)});
        decoder.sizes.n_expert > 0 ? layer.add(Experts{}) : layer.add(GatedMlp{});
    }
    decoder.predict();
}

void convert(Checkpoint& checkpoint) {
    checkpoint.assume({{"vocab_size", 131072},
                       {"max_position_embeddings", 262144},
                       {"intermediate_size", 14336},
                       {"num_hidden_layers", 34},
                       {"num_key_value_heads", 8},
                       {"head_dim", 128},
                       {"rms_norm_eps", 1e-5}});
    if (!checkpoint.has("rope.rope_type") && !checkpoint.has("rope.type")) {
        checkpoint.assume("rope.rope_type", "yarn");
        checkpoint.assume({{"rope.rope_theta", 1e6},
                           {"rope.factor", 16},
                           {"rope.original_max_position_embeddings", 16384},
                           {"rope.mscale", 1},
                           {"rope.mscale_all_dim", 1},
                           {"rope.llama_4_scaling_beta", 0.1}});
    }
    checkpoint.write_llama();
    checkpoint.write("attention.temperature_scale", checkpoint.real("rope.llama_4_scaling_beta", 0));
    checkpoint.write("rope.scaling.original_context_length", checkpoint.count("rope.original_max_position_embeddings"));
    if (checkpoint.has("sliding_window")) checkpoint.write_windows(checkpoint.sliding_layers([](int) { return true; }));
}

Family family() { return {{"mistral3", {"ministral3"}, build, convert}}; }

} // namespace llama::family_mistral3
