// BERT, RoBERTa and XLM-R, as embedders (MiniLM, E5, BGE) or with a classifier, as rerankers.
#include "base/error.h"
#include "model/arch/encoder/post_norm.h"

namespace llama::family_bert {

void build(Decoder& decoder) {
    decoder.embed();
    decoder.add_positions();
    post_norm::add_segments_and_norm(decoder);
    for (const Layer& layer : decoder.layers()) {
        post_norm::add(layer, Attention{.rope = Rope{}, .in_encoder = true}, post_norm::attention_norm);
        post_norm::add(layer, Mlp{Activation::gelu}, post_norm::mlp_norm);
    }
    post_norm::finish(decoder);
}

// RoBERTa counts its positions from after the padding token's id. GGUF leaves out the rows before.
void drop_padding_positions(Checkpoint& checkpoint) {
    checkpoint.assume({{"pad_token_id", 1}});
    const int end = checkpoint.count("max_position_embeddings", 2);
    const int begin = checkpoint.count("pad_token_id", 0, end - 2) + 1;
    checkpoint.write("context_length", end - begin);
    checkpoint.then({role::position_embedding}, concat("slice 0 ", begin, " ", end));
}

void convert(Checkpoint& checkpoint) {
    const std::string type = checkpoint.text("model_type");
    checkpoint.assume({{"vocab_size", type == "roberta" ? 50265 : 30522}, {"max_position_embeddings", 512}});
    checkpoint.assume("position_embedding_type", "absolute");
    if (const std::string kind = checkpoint.text("position_embedding_type"); kind != "absolute") {
        checkpoint.refuse(concat("the position_embedding_type ", quote(kind)));
    }
    if (checkpoint.flag("is_decoder")) checkpoint.refuse("is_decoder");
    checkpoint.require_activation(Activation::gelu);
    post_norm::convert(checkpoint);
    if (type != "bert") drop_padding_positions(checkpoint);

    checkpoint.rename(type == "bert" ? "bert." : "roberta.", "");
    for (const auto& [role, name] : {std::pair{role::query, "attention.self.query"},
                                     {role::key, "attention.self.key"},
                                     {role::value, "attention.self.value"},
                                     {role::attention_output, "attention.output.dense"},
                                     {role::mlp_up, "intermediate.dense"},
                                     {role::mlp_down, "output.dense"}}) {
        checkpoint.source(role, concat("encoder.layer.#.", name));
        checkpoint.expect_biases({role}, true);
    }
    checkpoint.expect_biases({post_norm::pooler, role::classifier}, true);
}

Family family() { return {{"bert", {"bert", "roberta", "xlm-roberta", "camembert"}, build, convert}}; }

} // namespace llama::family_bert
