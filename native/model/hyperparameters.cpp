#include "model/hyperparameters.h"

#include <algorithm>

#include "base/error.h"

namespace llama {
namespace {

std::vector<LayerSizes> layer_sizes(const ArchitectureKeys& keys, int n_layer) {
    const auto n_ff = keys.counts("feed_forward_length", n_layer, 0, Hyperparameters::max_width, 0);
    const auto n_head = keys.counts("attention.head_count", n_layer, 0, Hyperparameters::max_heads);
    const auto n_head_kv = keys.has("attention.head_count_kv")
                               ? keys.counts("attention.head_count_kv", n_layer, 0, Hyperparameters::max_heads)
                               : n_head;
    std::vector<LayerSizes> layers;
    for (int i = 0; i < n_layer; ++i) {
        if (n_head_kv[i] > 0 && n_head[i] % n_head_kv[i] != 0) {
            fail(Status::bad_format, n_head[i], " query heads cannot be shared evenly between ", n_head_kv[i],
                 " key heads");
        }
        layers.push_back({n_ff[i], n_head[i], n_head_kv[i]});
    }
    return layers;
}

} // namespace

Hyperparameters::Hyperparameters(const ArchitectureKeys& keys, int n_tokens) {
    n_vocab = n_tokens > 0 ? n_tokens : keys.count("vocab_size", 1, max_width);
    n_ctx_train = keys.count("context_length", 1, max_length);
    n_embd = keys.count("embedding_length", 1, max_width);
    const int n_blocks = keys.count("block_count", 1, max_layers);
    n_draft_layers = keys.count("nextn_predict_layers", 0, n_blocks - 1, 0);
    n_layer = n_blocks - n_draft_layers;

    layers = layer_sizes(keys, n_layer);
    n_head = std::ranges::max(layers, {}, &LayerSizes::n_head).n_head;
    n_head_kv = std::ranges::max(layers, {}, &LayerSizes::n_head_kv).n_head_kv;
    const int usual_size = n_head > 0 ? n_embd / n_head : 0, least_size = n_head > 0 ? 1 : 0;
    key_size = keys.count("attention.key_length", least_size, max_head_size, usual_size);
    value_size = keys.count("attention.value_length", least_size, max_head_size, usual_size);

    constexpr std::string_view rms = "attention.layer_norm_rms_epsilon", centred = "attention.layer_norm_epsilon";
    norm_epsilon = keys.positive(keys.has(centred) && !keys.has(rms) ? centred : rms);
    n_expert = keys.count("expert_count", 0, max_experts, 0);
    n_expert_used = n_expert > 0 ? keys.count("expert_used_count", 1, n_expert) : 0;
    pooling = static_cast<Pooling>(keys.count("pooling_type", 0, static_cast<int>(Pooling::rank), 0));
    rope = Rope::from_keys(keys, key_size, n_ctx_train);
}

} // namespace llama
