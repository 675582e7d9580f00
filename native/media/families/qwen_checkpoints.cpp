#include "media/families/qwen_checkpoints.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "media/families/qwen_grid.h"

namespace llama::media::qwen {
namespace {

void convert_tower(Checkpoint& checkpoint) {
    checkpoint.assume({{"vision_config.depth", 32},
                       {"vision_config.num_heads", 16},
                       {"vision_config.patch_size", 14},
                       {"vision_config.spatial_merge_size", 2},
                       {"vision_config.temporal_patch_size", 2},
                       {"vision_config.layer_norm_eps", 1e-6}});
    checkpoint.alias("vision_config.num_hidden_layers", "vision_config.depth");
    checkpoint.alias("vision_config.num_attention_heads", "vision_config.num_heads");
    checkpoint.alias("vision_config.num_channels", "vision_config.in_channels");
    if (checkpoint.count("vision_config.temporal_patch_size") != 2)
        checkpoint.refuse("a temporal_patch_size other than 2");
    if (checkpoint.real("vision_config.rope_parameters.rope_theta", rope_base) != rope_base)
        checkpoint.refuse("a rope_theta other than 10000 in its tower");
    tower::write_sizes(checkpoint, Modality::image);
    write_pixels(checkpoint, Filter::bicubic);
    write_resolution(checkpoint);
    checkpoint.write("vision.spatial_merge_size", checkpoint.count("vision_config.spatial_merge_size"));

    checkpoint.rename("visual.", "tower.");
    checkpoint.source(tower::attention_norm, "tower.blocks.#.norm1");
    checkpoint.source(tower::attention_output, "tower.blocks.#.attn.proj");
    checkpoint.source(tower::mlp_norm, "tower.blocks.#.norm2");
}

// What Qwen2-VL and Qwen2.5-VL share.
void convert_older(Checkpoint& checkpoint, int n_embd) {
    convert_tower(checkpoint);
    checkpoint.write("vision.image_size", 560); // It means nothing, but other engines require it.
    if (!checkpoint.has("processor.image_mean") && checkpoint.flag("processor.do_normalize", true)) {
        checkpoint.write("vision.image_mean", std::vector{0.48145466f, 0.4578275f, 0.40821073f});
        checkpoint.write("vision.image_std", std::vector{0.26862954f, 0.26130258f, 0.27577711f});
    }
    for (int first = 0; const Role& role : {role::query, role::key, role::value}) {
        checkpoint.source(role, concat("tower.blocks.#.attn.qkv; slice 0 ", first, " ", first + n_embd));
        first += n_embd;
    }
}

// A file can only say that every so many layers see the whole image.
int period_of_full_layers(const Checkpoint& checkpoint) {
    constexpr std::string_view name = "vision_config.fullatt_block_indexes";
    const int n_layer = checkpoint.count("vision_config.depth", 1, Hyperparameters::max_layers);
    const std::vector<int> full = checkpoint.has(name) ? checkpoint.counts(name) : std::vector{7, 15, 23, 31};
    const int period = std::min(std::ranges::min(full), n_layer) + 1;
    for (int layer = 0; layer < n_layer; ++layer) {
        if ((std::ranges::count(full, layer) > 0) != ((layer + 1) % period == 0))
            checkpoint.refuse("fullatt_block_indexes at uneven steps");
    }
    return period;
}

// A checkpoint counts its deepstack mergers, and a file names each by its layer.
void convert_deepstack(Checkpoint& checkpoint) {
    constexpr std::string_view name = "vision_config.deepstack_visual_indexes";
    const bool has_any = checkpoint.has(name) && checkpoint.text("model_type").starts_with("qwen3_vl");
    std::vector<bool> is_deep(checkpoint.count("vision_config.depth", 1, Hyperparameters::max_layers));
    for (int merger = 0; const int layer : has_any ? checkpoint.counts(name) : std::vector<int>()) {
        if (layer >= std::ssize(is_deep) || is_deep[layer]) checkpoint.refuse("deepstack layers that its tower lacks");
        is_deep[layer] = true;
        checkpoint.rename(concat("visual.deepstack_merger_list.", merger++, "."),
                          concat("tower.deepstack.", layer, "."));
    }
    checkpoint.write("vision.is_deepstack_layers", is_deep);
}

} // namespace

// Its hidden_size is the language model's.
void convert_2(Checkpoint& checkpoint) {
    checkpoint.assume({{"vision_config.embed_dim", 1280}, {"vision_config.mlp_ratio", 4}});
    checkpoint.assume("vision_config.hidden_act", "quick_gelu");
    if (!checkpoint.says("vision_config.hidden_act", "quick_gelu"))
        checkpoint.refuse(concat("the activation ", quote(checkpoint.text("vision_config.hidden_act"))));
    const int n_embd = checkpoint.count("vision_config.embed_dim", 1, 1 << 16);
    const double n_ff = std::floor(static_cast<double>(n_embd) * checkpoint.real("vision_config.mlp_ratio"));
    checkpoint.assume({{"vision_config.hidden_size", n_embd}, {"vision_config.intermediate_size", n_ff}});
    convert_older(checkpoint, n_embd);
    checkpoint.write("vision.embedding_length", n_embd);
    checkpoint.source(role::mlp_up, "tower.blocks.#.mlp.fc1");
    checkpoint.source(role::mlp_down, "tower.blocks.#.mlp.fc2");
}

void convert_25(Checkpoint& checkpoint) {
    checkpoint.assume({{"vision_config.hidden_size", 3584},
                       {"vision_config.intermediate_size", 3420},
                       {"vision_config.window_size", usual_window}});
    checkpoint.require_activation(Activation::silu, "vision_config.hidden_act");
    convert_older(checkpoint, checkpoint.count("vision_config.hidden_size", 1, 1 << 16));
    checkpoint.write("use_silu", true);
    checkpoint.write("vision.n_wa_pattern", period_of_full_layers(checkpoint));
    checkpoint.write("vision.window_size", checkpoint.count("vision_config.window_size"));
    checkpoint.source(role::mlp_gate, "tower.blocks.#.mlp.gate_proj");
    checkpoint.source(role::mlp_up, "tower.blocks.#.mlp.up_proj");
    checkpoint.source(role::mlp_down, "tower.blocks.#.mlp.down_proj");
}

void convert_3(Checkpoint& checkpoint) {
    checkpoint.assume({{"vision_config.depth", 27},
                       {"vision_config.hidden_size", 1152},
                       {"vision_config.intermediate_size", 4304},
                       {"vision_config.patch_size", 16},
                       {"vision_config.num_position_embeddings", 2304}});
    checkpoint.require_activation(Activation::gelu_tanh, "vision_config.hidden_act");
    convert_deepstack(checkpoint);
    convert_tower(checkpoint);
    checkpoint.write("use_gelu", true);
    const int side = static_cast<int>(std::sqrt(checkpoint.count("vision_config.num_position_embeddings")));
    checkpoint.write("vision.image_size", side * checkpoint.count("vision_config.patch_size", 1, 256));
    checkpoint.source(role::position_embedding, "tower.pos_embed");
    checkpoint.source(role::query_key_value, "tower.blocks.#.attn.qkv");
    checkpoint.source(role::mlp_up, "tower.blocks.#.mlp.linear_fc1");
    checkpoint.source(role::mlp_down, "tower.blocks.#.mlp.linear_fc2");
}

} // namespace llama::media::qwen
