// Llama 1 to 3, and the many models of its shape: SmolLM2, TinyLlama, Mistral and Mixtral.
#include "model/blocks.h"

namespace llama::family_llama {

void build(Decoder& decoder) {
    const std::vector<int> windows = sliding_windows(decoder, 0);
    decoder.embed();
    for (const Layer& layer : decoder.layers()) {
        layer.add(Attention{.pairs = RopePairs::adjacent, .window = windows[layer.index]});
        decoder.sizes.n_expert > 0 ? layer.add(Experts{}) : layer.add(GatedMlp{});
    }
    decoder.predict();
}

void convert(Checkpoint& checkpoint) {
    if (checkpoint.text("model_type") == "mistral") {
        checkpoint.assume({{"max_position_embeddings", 131072},
                           {"intermediate_size", 14336},
                           {"num_key_value_heads", 8},
                           {"sliding_window", 4096}});
    }
    checkpoint.write_llama();
    // A window as long as the context hides nothing.
    if (checkpoint.has("sliding_window") && checkpoint.flag("use_sliding_window", true) &&
        checkpoint.count("sliding_window") < checkpoint.count("max_position_embeddings")) {
        checkpoint.write("attention.sliding_window", checkpoint.count("sliding_window"));
    }
}

Family family() { return {{"llama", {"llama", "mistral"}, build, convert}}; }

} // namespace llama::family_llama
