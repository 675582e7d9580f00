// Each op of the CPU backend against the reference, on every tier that this machine has, over random shapes.
#include <cstdlib>
#include <utility>

#include "backends/cpu/tiers.h"
#include "check.h"
#include "harness.h"

using namespace llama;
using namespace llama::test;

namespace {

Value input(Graph& graph, int width) {
    const Value in = graph.new_value(width);
    graph.ops.push_back(op::Input{.out = in});
    return in;
}

std::vector<float> reals(Random& random, int count) {
    std::vector<float> values(count);
    std::ranges::generate(values, [&] { return random.real(); });
    return values;
}

// Inputs that eight bits hold exactly, in blocks of 32 or 256 alike, so that kernels can be held to a tight bound.
std::vector<float> exact_inputs(Random& random, int count) {
    std::vector<float> values(count);
    for (int i = 0; i < count; ++i) values[i] = static_cast<float>(i % 32 == 5 ? 127 : random.between(-127, 127)) / 512;
    return values;
}

void compare(const Graph& graph, const std::vector<float>& vectors, int n_tokens, float tolerance,
             const std::string& what) {
    const std::vector<float> expected = run(graph, "reference", vectors, n_tokens);
    const float bound = tolerance * std::fabs(std::ranges::max(expected, {}, [](float x) { return std::fabs(x); }));
    for (const cpu::Kernels* tier : cpu::usable_tiers()) {
        setenv("LLAMA_CPU_TIER", tier->name, true);
        const std::vector<float> actual = run(graph, "cpu", vectors, n_tokens);
        for (size_t i = 0; i < expected.size(); ++i) {
            CHECK(std::fabs(actual[i] - expected[i]) <= bound, what, " on ", tier->name, " at ", i, ": ", actual[i],
                  " for ", expected[i]);
        }
        CHECK(run(graph, "cpu", vectors, n_tokens, {.copy = LoadOptions::Copy::never}) == actual, what, " on ",
              tier->name);
    }
    unsetenv("LLAMA_CPU_TIER");
}

std::vector<TypeInfo> runnable_types() {
    std::vector<TypeInfo> types;
    for (uint32_t id = 0; id < 256; ++id) {
        if (const TypeInfo* type = find_type(id); type && type->decode) types.push_back(*type);
    }
    return types;
}

} // namespace

TEST(products_of_every_type) {
    Random random(1);
    for (const TypeInfo& type : runnable_types()) {
        for (const int n_tokens : {1, 2, 3, 4, 5, 6, 9, 10, 11, 12, 13, 14, 31}) {
            const int columns = type.block_size * random.between(1, 600 / type.block_size),
                      rows = random.between(1, 80);
            const auto linear = [&] {
                return Linear{random.weight(type.type, columns, rows),
                              random.between(0, 1) ? random.weight(Type::f32, rows) : nullptr};
            };
            Graph graph;
            graph.result = graph.add_product({.in = input(graph, columns),
                                              .products = {{linear(), random.between(0, 1) ? linear() : Linear{}}},
                                              .scale = 0.75f});
            compare(graph, exact_inputs(random, n_tokens * columns), n_tokens, 2e-5f,
                    concat(type.name, " x ", n_tokens));
        }
    }
}

// The largest weights against the largest inputs, where a 16-bit sum would overflow first.
TEST(products_at_the_extremes) {
    Random random(2);
    for (const TypeInfo& type : runnable_types()) {
        for (const int filler : {0x7f, 0x80, 0xff}) {
            if (type.block_size == 1) continue;
            Weight weight = *random.weight(type.type, 256);
            std::vector<std::byte> bytes(weight.data, weight.data + weight.bytes());
            weight.data = bytes.data();
            for (std::byte& byte : bytes) {
                const std::byte before = std::exchange(byte, static_cast<std::byte>(filler));
                if (!std::ranges::all_of(weight.decoded(), [](float value) { return std::fabs(value) < 1e4; }))
                    byte = before;
            }
            Graph graph;
            graph.result = graph.add_product({.in = input(graph, 256), .products = {{{&weight}}}});
            for (const float value : {1.0f, -1.0f}) {
                for (const int n_tokens : {1, 24})
                    compare(graph, std::vector(n_tokens * 256, value), n_tokens, 1e-4f, type.name);
            }
        }
    }
}

TEST(norms) {
    Random random(3);
    for (const int width : {1, 7, 16, 33, 576}) {
        Graph graph;
        const Value in = input(graph, width);
        graph.result = graph.new_value(width);
        graph.ops.push_back(op::Norm{in, random.weight(Type::f16, width), 0.01f, graph.result});
        compare(graph, reals(random, 40 * width), 40, 1e-6f, concat("width ", width));
    }
}

TEST(rope_and_attention) {
    Random random(4);
    for (int round = 0; round < 16; ++round) {
        const KvShape shape{random.between(1, 3), 2 * random.between(1, 40), random.between(1, 90)};
        const int n_heads = shape.n_heads * random.between(1, 4), n_pairs = random.between(1, shape.key_size / 2);
        const int n_tokens = round < 7 ? round + 1 : random.between(8, 560);

        Graph graph{.ops = {}, .memory = {{0, shape}}, .result = {}};
        const auto product = [&](int rows) { return op::MatMul::Product{{random.weight(Type::f32, 8, rows)}}; };
        const auto qkv =
            graph.add_products({input(graph, 8),
                                {product(n_heads * shape.key_size), product(shape.n_heads * shape.key_size),
                                 product(shape.n_heads * shape.value_size)}});
        const Value angles = graph.new_value(2 * n_pairs), queries = graph.new_value(qkv[0].width);
        graph.result = graph.new_value(n_heads * shape.value_size);
        graph.ops.push_back(op::RopeAngles{reals(random, n_pairs), nullptr, angles});
        graph.ops.push_back(op::RopeStore{qkv[0], qkv[1], qkv[2], angles,
                                          round % 2 ? RopePairs::adjacent : RopePairs::halves, 0, queries});
        graph.ops.push_back(op::Attention{queries, 0.3f, 0, graph.result});
        // Now and then the two backends round a key or a value to neighbouring halves.
        compare(graph, reals(random, 8 * n_tokens), n_tokens, 1e-3f, concat("round ", round));
    }
}

TEST(experts) {
    Random random(5);
    for (int round = 0; round < 12; ++round) {
        const int width = random.between(2, 50), hidden = random.between(1, 50), n_tokens = random.between(1, 60);
        const int n_experts = random.between(1, 20), n_chosen = random.between(1, n_experts);
        const auto bank = [&](int columns, int rows) {
            return Linear{random.weight(Type::f32, columns, rows, n_experts),
                          random.weight(Type::f32, rows, n_experts)};
        };

        Graph graph;
        const Value in = input(graph, width), chosen = graph.new_value(n_chosen), shares = graph.new_value(n_chosen);
        const Value logits = graph.add_product({in, {{{random.weight(Type::f32, width, n_experts)}}}});
        graph.ops.push_back(op::Route{logits, round % 2 == 0, chosen, shares});
        const Value inner =
            graph.add_product({.in = in, .products = {{bank(width, hidden), bank(width, hidden)}}, .experts = chosen});
        const Value results = graph.add_product({.in = inner, .products = {{bank(hidden, width)}}, .experts = chosen});
        graph.result = graph.new_value(width);
        graph.ops.push_back(op::MixExperts{results, shares, 0.5f, in, graph.result});

        std::vector<float> vectors = reals(random, n_tokens * width);
        std::fill_n(vectors.begin(), width, 0); // all experts tie
        compare(graph, vectors, n_tokens, 1e-5f, concat("round ", round));
    }
}
