#include "model/blocks/qwen4.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "base/error.h"

namespace llama {
namespace {

using Limits = Hyperparameters;
using role::As;

// clang-format off
constexpr Role
ngram_table     {"per_layer_token_embd", "",                                                     As::embedding},
ngram_key       {"blk.#.ple_key",        "model.layers.#.ple.key_proj",                          As::other},
ngram_value     {"blk.#.ple_value",      "model.layers.#.ple.value_proj",                        As::other},
ngram_key_norm  {"blk.#.ple_norm_key",   "model.layers.#.ple.norm_key; add 1"},
ngram_query_norm{"blk.#.ple_norm_query", "model.layers.#.ple.norm_query; add 1"},
ngram_value_norm{"blk.#.ple_norm_conv",  "model.layers.#.ple.norm_conv; add 1"},
ngram_taps      {"blk.#.ple_conv1d",     "model.layers.#.ple.conv1d"},
index_query     {"blk.#.indexer.q_proj", ""},
index_key       {"blk.#.indexer.k_proj", ""},
index_query_norm{"blk.#.indexer.q_norm", "model.layers.#.self_attn.indexer.q_layernorm; add 1"},
index_key_norm  {"blk.#.indexer.k_norm", "model.layers.#.self_attn.indexer.k_layernorm; add 1"};
// clang-format on

constexpr int max_ngram = 16, max_heads_per_ngram = 64, max_block = 64;
constexpr int64_t table_padding = 128; // rows

Value norm_streams(const Layer& layer, const Role& gain, Value in) {
    const Hyperparameters& sizes = layer.decoder.sizes;
    return layer.graph.add_norm(
        {.in = in, .gain = layer.weight(gain, {in.width}), .epsilon = sizes.norm_epsilon, .size = sizes.n_embd});
}

op::NgramLookup ngram_lookup(Decoder& decoder) {
    const ArchitectureKeys& keys = decoder.keys;
    const int longest = keys.count("ple.ngram_size", 2, max_ngram);
    const int per_length = keys.count("ple.heads_per_ngram", 1, max_heads_per_ngram),
              n_heads = (longest - 1) * per_length;
    const std::vector<int> firsts = keys.counts("ple.head_offsets", n_heads, 0, Limits::max_length);
    const std::vector<int> counts = keys.counts("ple.head_vocab_sizes", n_heads, 1, Limits::max_length);
    const auto multipliers = keys.metadata.integers(keys.full_name("ple.layer_multipliers"));
    if (!multipliers || std::ssize(*multipliers) < longest) {
        fail(Status::bad_format, "'", keys.full_name("ple.layer_multipliers"), "' must have ", longest, " values");
    }

    std::vector<op::NgramLookup::Head> heads;
    int64_t n_rows = 0;
    for (int i = 0; i < n_heads; ++i) {
        heads.push_back({2 + i / per_length, firsts[i], counts[i]});
        n_rows = std::max(n_rows, int64_t{firsts[i]} + counts[i]);
    }
    const int width = keys.count("embedding_length_per_layer_input", 1, Limits::max_head_size);
    const int last_token = decoder.sizes.n_vocab - 1, boundary = keys.count("ple.eos_token_id", 0, last_token);
    return {
        .table = decoder.outside().weight(ngram_table, {width, round_up(n_rows, table_padding)}),
        .multipliers = {multipliers->begin(), multipliers->begin() + longest},
        .heads = heads,
        .boundary = boundary,
        .placeholder = keys.count("ple.image_token_id", 0, Limits::max_width - 1, boundary),
        .state = decoder.graph.memory.add_state(longest),
    };
}

// Odd, and small enough that no product with a token overflows. They are SplitMix64's outputs for the seed.
std::vector<uint64_t> hash_multipliers(uint64_t seed, int n_vocab, int count) {
    std::vector<uint64_t> multipliers;
    for (int i = 0; i < count; ++i) {
        uint64_t x = seed + 0x9e3779b97f4a7c15 * (i + 2);
        x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
        x = (x ^ x >> 27) * 0x94d049bb133111eb;
        multipliers.push_back((x ^ x >> 31) % (INT64_MAX / n_vocab / 2) * 2 + 1);
    }
    return multipliers;
}

std::vector<uint64_t> primes_from(uint64_t lowest, size_t count) {
    std::vector<uint64_t> primes;
    for (uint64_t number = lowest; primes.size() < count; ++number) {
        uint64_t divisor = 2;
        while (divisor * divisor <= number && number % divisor != 0) ++divisor;
        if (divisor * divisor > number) primes.push_back(number);
    }
    return primes;
}

} // namespace

int stream_count(const Decoder& decoder) {
    return decoder.keys.count("hyper_connection.count", 2, std::min(64, Limits::max_width / decoder.sizes.n_embd));
}

Value for_each_stream(Decoder& decoder, Value value) {
    return decoder.graph.add_arrangement({{{value, 0, value.width, 0}}, stream_count(decoder)});
}

HyperConnection::HyperConnection(const Layer& layer, const MixerRoles& roles) : decoder_(layer.decoder) {
    Graph& graph = layer.graph;
    const int count = stream_count(decoder_), width = decoder_.sizes.n_embd;
    const int rank = decoder_.keys.count("hyper_connection.low_rank", 1, Limits::max_width);
    const float share = 1 / static_cast<float>(count);

    const Value normed = norm_streams(layer, roles.norm, decoder_.stream);
    op::MatMul down{.in = normed, .products = {{layer.linear(roles.down, {normed.width, rank})}}, .scale = share};
    if (!roles.inject.name.empty()) down.products.push_back({layer.linear(roles.inject, {normed.width, count})});
    const std::vector<Value> outs = graph.add_products(down);
    strengths_ = outs.back();

    const Value gates = layer.project(roles.up, graph.add_elementwise({outs.front(), Activation::silu}), normed.width);
    for (int first = 0; first < normed.width; first += width) {
        mixed = graph.add_elementwise(
            {gates.columns(first, width), Activation::sigmoid, normed.columns(first, width), share, mixed});
    }
}

void HyperConnection::add_to_streams(Value result) const {
    // The sigmoid comes first, while there is only one number for each stream.
    const Value factors =
        decoder_.graph.add_elementwise({.in = strengths_, .activation = Activation::sigmoid, .scale = 2});
    decoder_.stream = decoder_.graph.add_elementwise(
        {.in = for_each_stream(decoder_, result), .factor = factors, .residual = decoder_.stream});
}

void add_ngrams(const Layer& layer) {
    Decoder& decoder = layer.decoder;
    Graph& graph = layer.graph;
    if (!decoder.keys.has("ple.layers")) return;
    const std::vector<int> layers = decoder.keys.counts("ple.layers", 1, 0, decoder.sizes.n_layer - 1);
    if (layers.size() > 1) fail(Status::unsupported, "only one layer may have n-gram embeddings");
    if (layers.front() != layer.index) return;
    if (decoder.range.begin > 0) fail(Status::unsupported, "layer ", layer.index, " needs tokens, not hidden states");

    const op::NgramLookup lookup = ngram_lookup(decoder);
    const Value rows = graph.add(lookup, static_cast<int>(lookup.heads.size()) * lookup.table->columns);
    const int width = decoder.stream.width;
    const op::Affinity affinity{norm_streams(layer, ngram_query_norm, decoder.stream),
                                norm_streams(layer, ngram_key_norm, layer.project(ngram_key, rows, width))};
    const Value gated =
        graph.add_elementwise({graph.add(affinity, stream_count(decoder)), Activation::sigmoid,
                               for_each_stream(decoder, layer.project(ngram_value, rows, decoder.sizes.n_embd))});
    const int n_taps = decoder.keys.count("ple.conv_kernel", 1, StateSizes::max_taps);
    const Value spread = add_convolution(graph, {.in = norm_streams(layer, ngram_value_norm, gated),
                                                 .taps = layer.weight(ngram_taps, {n_taps, width}),
                                                 .dilation = static_cast<int>(lookup.multipliers.size())});
    const Value added = graph.add_elementwise({.in = spread, .activation = Activation::silu, .residual = gated});
    decoder.stream = graph.add_elementwise({.in = added, .residual = decoder.stream});
}

op::Attention::Sparsity choose_blocks(const Layer& layer, Value in, const Rope& rope) {
    const ArchitectureKeys& keys = layer.decoder.keys;
    Graph& graph = layer.graph;
    const int block =
        keys.counts("attention.compress_ratios", layer.decoder.sizes.n_layer, 0, max_block, 0)[layer.index];
    if (block == 0) return {};
    const int n_heads = keys.count("attention.indexer.head_count", 1, Limits::max_heads);
    const int size = keys.count("attention.indexer.key_length", std::max(rope.dimensions, 1), Limits::max_head_size);
    const int budget = keys.count("attention.indexer.top_k", block, Limits::max_width);

    const std::vector<Value> outs = graph.add_products(
        {in, {{layer.linear(index_query, {in.width, n_heads * size})}, {layer.linear(index_key, {in.width, size})}}});
    const Value queries = layer.norm(&index_query_norm, outs[0], {.size = size});
    // Each token stores the key of the block that would end with it: a mean, turned by the block's first position.
    const std::vector<float> mean(block, 1 / static_cast<float>(block));
    const Value key = layer.norm(&index_key_norm, add_convolution(graph, {.in = outs[1], .fixed_taps = mean}));
    std::vector<float> oldest(block);
    oldest.front() = 1;
    const Value angles = layer.decoder.angles(rope);
    const Value first_angles = angles ? add_convolution(graph, {.in = angles, .fixed_taps = oldest}) : Value{};

    // A cache must have values, so this one has the fewest that every type can hold. They are never read.
    const Value filler = key.columns(0, std::min(size, 32));
    const int cache = graph.memory.add_cache({1, size, filler.width});
    graph.ops.push_back(op::RopeStore{.keys = key, .new_values = filler, .angles = first_angles, .cache = cache});
    const Value turned = graph.add(op::RopeStore{.queries = queries, .angles = angles, .cache = cache}, queries.width);
    return {graph.add(op::ChooseBlocks{turned, cache, block}, budget / block), block};
}

void write_ngrams(Checkpoint& checkpoint) {
    if (!checkpoint.has("ple_layer_ids")) return;
    const std::vector<int> layers = checkpoint.counts("ple_layer_ids");
    if (layers.size() > 1) checkpoint.refuse("more than one of ple_layer_ids");
    checkpoint.alias("ple_embed_dim", "hidden_size");
    checkpoint.assume({{"ngram_size", 3}, {"heads_per_ngram", 8}, {"ple_conv_kernel_size", 4}, {"seed", 1234}});
    checkpoint.assume({{"ngram_vocab_size_base", 2e7}, {"split_ngram_parts", 512}});
    const int longest = checkpoint.count("ngram_size", 2, max_ngram);
    const int n_heads = (longest - 1) * checkpoint.count("heads_per_ngram", 1, max_heads_per_ngram);
    checkpoint.write("ple.layers", std::vector{layers.front() - 1});
    checkpoint.write("ple.ngram_size", longest);
    checkpoint.write("ple.heads_per_ngram", checkpoint.count("heads_per_ngram"));
    checkpoint.write("ple.conv_kernel", checkpoint.count("ple_conv_kernel_size"));
    checkpoint.write("ple.eos_token_id", checkpoint.is_list("eos_token_id") ? checkpoint.counts("eos_token_id").front()
                                                                            : checkpoint.count("eos_token_id", 0));
    if (checkpoint.has("image_token_id")) checkpoint.write("ple.image_token_id", checkpoint.count("image_token_id", 0));
    checkpoint.write("embedding_length_per_layer_input", checkpoint.count("ple_embed_dim") / n_heads);

    // The checkpoint also stores these three, as they follow from its settings.
    const std::vector<uint64_t> counts = primes_from(checkpoint.count("ngram_vocab_size_base", 2), n_heads);
    std::vector<uint64_t> firsts(n_heads);
    std::exclusive_scan(counts.begin(), counts.end(), firsts.begin(), uint64_t{0});
    checkpoint.write("ple.head_vocab_sizes", counts);
    checkpoint.write("ple.head_offsets", firsts);
    checkpoint.write("ple.layer_multipliers",
                     hash_multipliers(checkpoint.count("seed", 0), checkpoint.count("vocab_size"), longest));
    checkpoint.ignore("*.ple_embedding.layer_multipliers");
    checkpoint.ignore("*.ple_embedding.ngram_heads_*");

    const std::string table = concat("model.layers.", layers.front() - 1, ".ple.ple_embedding.ngram_embedding");
    const int n_parts = checkpoint.count("split_ngram_parts", 1, 1 << 16);
    checkpoint.source(ngram_table, concat(table, ".shard_*; parts ", n_parts, " | ", table));
}

void write_indexer(Checkpoint& checkpoint, const std::vector<bool>& attends) {
    const int n_heads = checkpoint.count("indexer_n_heads", 1, Limits::max_heads);
    const int size = checkpoint.count("indexer_head_dim", 1, Limits::max_head_size);
    std::vector<int> blocks;
    for (const bool attending : attends) blocks.push_back(attending ? checkpoint.count("indexer_compress_ratio") : 0);
    checkpoint.write("attention.indexer.head_count", n_heads);
    checkpoint.write("attention.indexer.key_length", size);
    checkpoint.write("attention.indexer.top_k", checkpoint.count("indexer_budget"));
    checkpoint.write("attention.compress_ratios", blocks);

    constexpr std::string_view both = "model.layers.#.self_attn.indexer.index_qk_proj; slice 0 ";
    checkpoint.source(index_query, concat(both, 0, " ", n_heads * size));
    checkpoint.source(index_key, concat(both, n_heads * size, " ", Limits::max_length));
}

} // namespace llama
