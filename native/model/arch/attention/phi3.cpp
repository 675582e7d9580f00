// Phi-3, 3.5 and 4: Llama with fused matrices, and often LongRoPE.
#include "model/blocks.h"

namespace llama::family_phi3 {

void build(Decoder& decoder) {
    const int window = sliding_windows(decoder, 0).front();
    decoder.embed();
    for (const Layer& layer : decoder.layers()) {
        // The long models state a window longer than their context.
        layer.add(Attention{.fused = true, .window = window < decoder.sizes.n_ctx_train ? window : 0});
        layer.add(GatedMlp{.gate = nullptr});
    }
    decoder.predict();
}

void convert(Checkpoint& checkpoint) {
    checkpoint.assume({{"vocab_size", 32064},
                       {"max_position_embeddings", 4096},
                       {"original_max_position_embeddings", 4096},
                       {"hidden_size", 3072},
                       {"intermediate_size", 8192},
                       {"num_hidden_layers", 32},
                       {"num_attention_heads", 32},
                       {"rms_norm_eps", 1e-5}});
    checkpoint.require_activation(Activation::silu);
    checkpoint.write_decoder();
    checkpoint.write("attention.sliding_window",
                     checkpoint.has("sliding_window") ? checkpoint.count("sliding_window") : 0);
    checkpoint.source(role::mlp_up, "model.layers.#.mlp.gate_up_proj");
}

Family family() { return {{"phi3", {"phi3"}, build, convert}}; }

} // namespace llama::family_phi3
