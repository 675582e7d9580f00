// Llama 1 to 3, and the many models of its shape: SmolLM2, TinyLlama, Mistral.
#include "model/architecture.h"
#include "model/blocks.h"

namespace llama {

void build_llama(Decoder& decoder) {
    decoder.embed();
    for (const Layer& layer : decoder.layers()) {
        layer.add(Attention{.pairs = RopePairs::adjacent});
        layer.has_experts() ? layer.add(Experts{}) : layer.add(GatedMlp{});
    }
    decoder.predict();
}

} // namespace llama
