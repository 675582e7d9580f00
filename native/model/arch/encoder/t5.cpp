// T5, Flan-T5, mT5 and UMT5: an encoder and a decoder that attends to it, or the encoder alone.
#include "model/arch/encoder/t5_blocks.h"

namespace llama::family_t5 {

int add_cache(const Layer& layer, bool encoded) {
    return layer.graph.memory.add_cache(Attention{.in_encoder = encoded}.shape(layer));
}

void add_mlp(const Layer& layer, const MlpRoles& roles) {
    layer.decoder.keys.flag("feed_forward_gated", layer.has(roles.gate))
        ? layer.add(GatedMlp{Activation::gelu_tanh, 0, &roles.gate, &roles.up, &roles.down}, {&roles.norm})
        : layer.add(Mlp{Activation::relu, &roles.up, &roles.down}, {&roles.norm});
}

Value encode(Decoder& decoder) {
    if (decoder.range.begin > 0 || decoder.range.end < decoder.sizes.n_layer) {
        fail(Status::unsupported, "T5 cannot run in ranges of layers");
    }
    decoder.embed();
    const int cache = add_cache(Layer(decoder, 0), true); // The layers take turns on it.
    for (const Layer& layer : decoder.layers()) {
        layer.add(T5Attention{encoder_attention, cache}, {&encoder_attention.norm});
        add_mlp(layer, encoder_mlp);
    }
    return decoder.outside().norm(&encoder_norm, decoder.stream);
}

void build_encoder(Decoder& decoder) {
    decoder.emit(encode(decoder));
    decoder.end_encoder();
    decoder.outside().ignore(role::output_head);
}

void build(Decoder& decoder) {
    const Value encoded = encode(decoder);
    const int n_layers =
        decoder.keys.count("decoder_block_count", 1, Hyperparameters::max_layers, decoder.sizes.n_layer);
    std::vector<int> sources;
    for (int i = 0; i < n_layers; ++i) {
        const Layer layer(decoder, i);
        store(layer, cross_attention, encoded, sources.emplace_back(add_cache(layer, true)));
        layer.ignore(cross_attention.bias);
    }
    decoder.emit(encoded);
    decoder.end_encoder();

    decoder.embed();
    for (int i = 0; i < n_layers; ++i) {
        const Layer layer(decoder, i);
        layer.add(T5Attention{decoder_attention, add_cache(layer, false)}, {&decoder_attention.norm});
        layer.add(T5Attention{cross_attention, sources[i], true}, {&cross_attention.norm});
        add_mlp(layer, decoder_mlp);
    }
    // The first T5 uses its embedding as its head, and makes up for that table's size.
    const bool tied = !decoder.outside().has(role::output_head);
    const float usual_scale = tied ? 1 / std::sqrt(static_cast<float>(decoder.sizes.n_embd)) : 1;
    decoder.predict({.scale = decoder.keys.positive("logit_scale", usual_scale), .norm = &decoder_norm});
}

void convert_decoder(Checkpoint& checkpoint) {
    checkpoint.alias("num_decoder_layers", "num_hidden_layers");
    checkpoint.assume({{"pad_token_id", 0}});
    checkpoint.alias("decoder_start_token_id", "pad_token_id");
    checkpoint.write("decoder_block_count", checkpoint.count("num_decoder_layers"));
    checkpoint.write("decoder_start_token_id",
                     checkpoint.count("decoder_start_token_id", 0, checkpoint.count("vocab_size") - 1));
    const bool scales = checkpoint.text("model_type") != "mt5" &&
                        checkpoint.flag("scale_decoder_outputs", checkpoint.flag("tie_word_embeddings"));
    checkpoint.write("logit_scale", scales ? 1 / std::sqrt(checkpoint.real("hidden_size")) : 1.0f);
    checkpoint.ignore("*.EncDecAttention.relative_attention_bias.*");
}

void convert(Checkpoint& checkpoint) {
    const bool first_t5 = checkpoint.text("model_type") == "t5";
    if (checkpoint.classifies()) checkpoint.refuse("a classifier on T5's decoder");
    if (checkpoint.has("architectures") && checkpoint.texts("architectures").front().ends_with("EncoderModel")) {
        checkpoint.architecture = "t5encoder";
    }
    for (const auto& [name, own] : {std::pair{"hidden_size", "d_model"},
                                    {"num_hidden_layers", "num_layers"},
                                    {"num_attention_heads", "num_heads"},
                                    {"head_dim", "d_kv"},
                                    {"max_position_embeddings", "n_positions"}}) {
        checkpoint.alias(name, own);
    }
    checkpoint.assume({{"vocab_size", first_t5 ? 32128 : 250112},
                       {"max_position_embeddings", 512},
                       {"hidden_size", 512},
                       {"head_dim", 64},
                       {"d_ff", first_t5 ? 2048 : 1024},
                       {"num_hidden_layers", first_t5 ? 6 : 8},
                       {"num_attention_heads", first_t5 ? 8 : 6},
                       {"relative_attention_num_buckets", 32},
                       {"relative_attention_max_distance", 128},
                       {"layer_norm_epsilon", 1e-6}});
    checkpoint.assume("feed_forward_proj", first_t5 ? "relu" : "gated-gelu");
    checkpoint.assume_flag("tie_word_embeddings", true);
    const std::string mlp = checkpoint.text("feed_forward_proj");
    if (mlp != "relu" && mlp != "gated-gelu") checkpoint.refuse(concat("the feed_forward_proj ", quote(mlp)));
    checkpoint.require_activation(mlp == "relu" ? Activation::relu : Activation::gelu_tanh, "dense_act_fn");

    checkpoint.write_sizes();
    checkpoint.write_heads();
    checkpoint.write("feed_forward_length", checkpoint.count("d_ff"));
    checkpoint.write("feed_forward_gated", mlp != "relu");
    checkpoint.write("attention.layer_norm_rms_epsilon", checkpoint.real("layer_norm_epsilon"));
    checkpoint.write("attention.relative_buckets_count", checkpoint.count("relative_attention_num_buckets"));
    checkpoint.write("attention.relative_max_distance", checkpoint.count("relative_attention_max_distance"));
    if (checkpoint.architecture == "t5") convert_decoder(checkpoint);

    checkpoint.source(role::token_embedding, "shared");
    checkpoint.rename("encoder.embed_tokens.", "shared.");
    checkpoint.rename("decoder.embed_tokens.", "shared.");
    if (mlp == "relu") {
        checkpoint.source(encoder_mlp.up, "encoder.block.#.layer.1.DenseReluDense.wi");
        checkpoint.source(decoder_mlp.up, "decoder.block.#.layer.2.DenseReluDense.wi");
    }
}

Family family() { return {{"t5", {"t5", "mt5", "umt5"}, build, convert}, {"t5encoder", {}, build_encoder, convert}}; }

} // namespace llama::family_t5
