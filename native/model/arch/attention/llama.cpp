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
    const std::string type = checkpoint.text("model_type");
    if (type == "mixtral") {
        checkpoint.assume(
            {{"rope_theta", 1e6}, {"rms_norm_eps", 1e-5}, {"num_local_experts", 8}, {"num_experts_per_tok", 2}});
    } else if (type != "llama") {
        checkpoint.assume({{"sliding_window", 4096}});
    }
    if (type != "llama") {
        checkpoint.assume(
            {{"max_position_embeddings", 131072}, {"intermediate_size", 14336}, {"num_key_value_heads", 8}});
    }
    checkpoint.write_llama();
    if (type == "mixtral") checkpoint.write_experts();
    // A window as long as the context hides nothing.
    if (checkpoint.has("sliding_window") && checkpoint.flag("use_sliding_window", true) &&
        checkpoint.count("sliding_window") < checkpoint.count("max_position_embeddings")) {
        checkpoint.write_windows(checkpoint.sliding_layers([](int) { return true; }));
    }
}

Family family() { return {{"llama", {"llama", "mistral", "ministral", "mixtral"}, build, convert}}; }

} // namespace llama::family_llama
