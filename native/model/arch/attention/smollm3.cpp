// SmolLM3: Llama with no RoPE in every fourth layer.
#include "model/blocks.h"

namespace llama::family_smollm3 {

bool has_rope(int layer) { return layer % 4 != 3; }

void build(Decoder& decoder) {
    decoder.embed();
    for (const Layer& layer : decoder.layers()) {
        layer.add(Attention{.pairs = RopePairs::adjacent, .rope = has_rope(layer.index) ? decoder.sizes.rope : Rope{}});
        layer.add(GatedMlp{});
    }
    decoder.predict();
}

void convert(Checkpoint& checkpoint) {
    checkpoint.assume({{"vocab_size", 128256},
                       {"max_position_embeddings", 32768},
                       {"hidden_size", 2048},
                       {"num_hidden_layers", 36},
                       {"num_attention_heads", 16},
                       {"num_key_value_heads", 4},
                       {"rope_theta", 2e6},
                       {"no_rope_layer_interval", 4}});
    checkpoint.assume_flag("tie_word_embeddings", true);
    checkpoint.write_llama();
    if (checkpoint.flag("use_sliding_window")) checkpoint.refuse("use_sliding_window");

    // A file cannot say which layers have RoPE. Despite its name, the list marks those that do.
    if (checkpoint.has("no_rope_layers")) {
        for (int layer = 0; const int stated : checkpoint.counts("no_rope_layers")) {
            if ((stated != 0) != has_rope(layer++)) checkpoint.refuse("no_rope_layers other than every fourth");
        }
    } else if (checkpoint.count("no_rope_layer_interval") != 4) {
        checkpoint.refuse("a no_rope_layer_interval other than 4");
    }
}

Family family() { return {{"smollm3", {"smollm3"}, build, convert}}; }

} // namespace llama::family_smollm3
