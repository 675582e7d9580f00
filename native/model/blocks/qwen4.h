// What Qwen4-Exp adds to Qwen 3.5. Its stream is several residual streams side by side.
#pragma once

#include "model/blocks/delta_net.h"

namespace llama {

struct MixerRoles {
    Role norm, down, up, inject;
};

// A block's input, which is a gated mean of the normed streams, and the way back into them.
class HyperConnection {
public:
    // Without an `inject` role there is no way back.
    HyperConnection(const Layer& layer, const MixerRoles& roles);

    void add_to_streams(Value result) const;

    Value mixed;

private:
    Decoder& decoder_;
    Value strengths_;
};

int stream_count(const Decoder& decoder);
Value for_each_stream(Decoder& decoder, Value value);

// Adds hashed embeddings of the latest few tokens to the streams, in the layers that have them.
void add_ngrams(const Layer& layer);
// The blocks of the context that each token attends to. None, in a layer that sees it all.
op::Attention::Sparsity choose_blocks(const Layer& layer, Value in, const Rope& rope);

void write_ngrams(Checkpoint& checkpoint);
void write_indexer(Checkpoint& checkpoint, const std::vector<bool>& attends);

} // namespace llama
