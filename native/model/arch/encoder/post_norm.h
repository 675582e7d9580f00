// What BERT and its descendants share: segments, LayerNorm after each block, and a classifier on the first token.
#pragma once

#include "model/blocks.h"

namespace llama::post_norm {

// clang-format off
inline constexpr Role
segments      {"token_types",             "embeddings.token_type_embeddings"},
embedding_norm{"token_embd_norm",         "embeddings.LayerNorm"},
attention_norm{"blk.#.attn_output_norm",  "encoder.layer.#.attention.output.LayerNorm"},
mlp_norm      {"blk.#.layer_output_norm", "encoder.layer.#.output.LayerNorm"},
pooler        {"cls",                     "classifier.dense | pooler.dense"};
// clang-format on

// The token after which a pair is in the second segment, or -1 if the tokenizer keeps it all in the first.
inline int32_t separator_of(const gguf::Metadata& metadata) {
    const auto ids = metadata.integers("tokenizer.llama_engine.pair_token_ids");
    const auto types = metadata.integers("tokenizer.llama_engine.pair_token_types");
    if (ids && types) {
        for (size_t i = 1; i < std::min(ids->size(), types->size()); ++i) {
            if ((*types)[i] != 0) return static_cast<int32_t>((*ids)[i - 1]);
        }
        return -1;
    }
    const std::string* const tokenizer = metadata.text("tokenizer.ggml.model");
    if (!tokenizer || *tokenizer != "bert") return -1;
    return static_cast<int32_t>(metadata.integer("tokenizer.ggml.seperator_token_id").value_or(102));
}

// Follows Decoder::embed.
inline void add_segments_and_norm(Decoder& decoder) {
    decoder.centred_norms = true;
    if (decoder.range.begin > 0) return;
    const gguf::Metadata& metadata = decoder.keys.metadata;
    const int64_t count = metadata.integer("tokenizer.ggml.token_type_count").value_or(2);
    if (const Weight* table = decoder.outside().weight(segments, {decoder.sizes.n_embd, count}, Need::optional)) {
        decoder.stream =
            decoder.graph.add(op::Lookup{table, op::Lookup::By::segment, 1, decoder.stream}, decoder.sizes.n_embd);
        if (count > 1) decoder.graph.separator = separator_of(metadata);
    }
    decoder.stream = decoder.outside().norm(&embedding_norm, decoder.stream);
}

// stream = norm(stream + block(stream))
void add(const Layer& layer, const auto& block, const Role& norm) {
    layer.add(block, {.before = nullptr});
    layer.decoder.stream = layer.norm(&norm, layer.decoder.stream);
}

inline void finish(Decoder& decoder) {
    Value hidden = decoder.stream;
    decoder.emit(hidden);
    if (decoder.range.end == decoder.sizes.n_layer && decoder.has_classifier()) {
        if (decoder.outside().weight(pooler, {hidden.width, hidden.width}, Need::optional)) {
            hidden = decoder.outside().project(pooler, hidden, hidden.width, {}, Activation::tanh);
        }
        decoder.classify(hidden);
    }
    decoder.end_encoder();
}

// Leaves out the heads that only pretraining uses.
inline void convert(Checkpoint& checkpoint) {
    checkpoint.assume({{"hidden_size", 768},
                       {"num_hidden_layers", 12},
                       {"num_attention_heads", 12},
                       {"intermediate_size", 3072},
                       {"layer_norm_eps", 1e-12},
                       {"type_vocab_size", 2}});
    checkpoint.assume_flag("tie_word_embeddings", true);
    checkpoint.write_sizes();
    checkpoint.write_heads();
    checkpoint.write("feed_forward_length", checkpoint.count("intermediate_size"));
    checkpoint.write("attention.layer_norm_epsilon", checkpoint.real("layer_norm_eps"));
    checkpoint.write("attention.causal", false);
    checkpoint.write_token_types(checkpoint.count("type_vocab_size"));

    checkpoint.source(role::token_embedding, "embeddings.word_embeddings");
    checkpoint.expect_biases({embedding_norm, attention_norm, mlp_norm}, true);
    for (const char* unused : {"cls.*", "lm_head.*", "embeddings.*_ids"}) checkpoint.ignore(unused);
    if (!checkpoint.classifies()) checkpoint.ignore("pooler.*");
}

} // namespace llama::post_norm
