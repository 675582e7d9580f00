#include <cstring>

#include "check.h"
#include "graph/buffer_plan.h"
#include "harness.h"
#include "model/architecture.h"

using namespace llama;
using namespace llama::test;

namespace {

gguf::Metadata expert_model(uint32_t n_layer) {
    gguf::Metadata metadata;
    const auto set = [&](const char* key, uint32_t value) {
        std::vector<std::byte> bytes(sizeof value);
        std::memcpy(bytes.data(), &value, sizeof value);
        metadata.set({concat("llama.", key), gguf::ValueType::u32, false, bytes, {}});
    };
    metadata.set({"general.architecture", gguf::ValueType::string, false, {}, {"llama"}});
    set("block_count", n_layer);
    set("vocab_size", 50);
    set("context_length", 128);
    set("embedding_length", 32);
    set("feed_forward_length", 48);
    set("attention.head_count", 2);
    set("attention.layer_norm_rms_epsilon", 1);
    set("expert_count", 4);
    set("expert_used_count", 2);
    return metadata;
}

Graph graph_of(uint32_t n_layer, Random& weights, LayerRange range) {
    const gguf::Metadata metadata = expert_model(n_layer);
    const ArchitectureKeys keys(metadata);
    return build_graph(keys, Hyperparameters(keys, 0), weights, range);
}

} // namespace

TEST(a_model_may_run_in_ranges_of_layers) {
    Random random(1);
    std::vector<float> states(70 * 32);
    std::ranges::generate(states, [&] { return random.real(); });
    const std::vector<float> whole = run(graph_of(4, random, {0, 4}), "cpu", states, 70);
    for (const LayerRange range : {LayerRange{0, 1}, {1, 3}, {3, 4}})
        states = run(graph_of(4, random, range), "cpu", states, 70);
    CHECK(whole.size() == 70 * 50 && states == whole);
}

TEST(scratch_does_not_grow_with_depth) {
    Random shallow(2), deep(3);
    CHECK(plan_buffers(graph_of(40, deep, {0, 40}), 64).size <=
          plan_buffers(graph_of(4, shallow, {0, 4}), 64).size * 5 / 4);
}

TEST(a_run_sees_ahead_only_in_the_layers_that_it_names) {
    for (const auto& [lookahead, windowed_end, full_end] :
         {std::tuple{Lookahead::nowhere, 13, 13}, {Lookahead::in_windows, 18, 13}, {Lookahead::everywhere, 18, 18}}) {
        const Run run{.first_row = 0, .n_rows = 8, .first_slot = 10, .lookahead = lookahead};
        const Run::Slots windowed = run.visible({1, 2, 2, 4}, 2), full = run.visible({1, 2, 2}, 2);
        CHECK(windowed.begin == 9 && windowed.end == windowed_end, "a window ends at ", windowed.end);
        CHECK(full.begin == 0 && full.end == full_end, "a full layer ends at ", full.end);
    }
}
