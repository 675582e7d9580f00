// Each op against the reference, on every CPU tier and GPU that this machine has, over random shapes.
#include <cstdlib>
#include <utility>

#include "base/arithmetic.h"
#include "check.h"
#include "harness.h"
#include "subjects.h"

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
    // Halves hold these exactly.
    std::ranges::generate(values, [&] { return static_cast<float>(random.between(-1024, 1024)) / 1024; });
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
    const bool multiplies =
        std::ranges::any_of(graph.ops, [](const Op& op) { return std::holds_alternative<op::MatMul>(op); });
    for (const Subject& subject : subjects()) {
        const std::vector<float> actual = run(graph, subject.chosen(), vectors, n_tokens);
        const float allowed = subject.in_halves && multiplies ? tolerance + 4e-3f : tolerance;
        check_close(actual, expected, allowed, concat(what, " on ", subject.name));
        CHECK(run(graph, subject.chosen(), vectors, n_tokens, {.copy = LoadOptions::Copy::never}) == actual, what,
              " on ", subject.name);
    }
    test::set_variable("LLAMA_CPU_TIER", nullptr);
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
        for (const int n_tokens : {1, 2, 3, 4, 5, 6, 9, 10, 11, 12, 13, 14, 31, 70}) {
            const int columns = type.block_size * random.between(1, 600 / type.block_size),
                      rows = random.between(1, 80);
            const auto linear = [&] {
                return Linear{random.weight(type.type, columns, rows),
                              random.between(0, 1) ? random.weight(Type::f32, rows) : nullptr};
            };
            Graph graph;
            graph.result = graph.add_product({.in = input(graph, columns),
                                              .products = {{linear(), random.between(0, 1) ? linear() : Linear{}}},
                                              .activation = Activation::silu,
                                              .scale = 0.75f});
            compare(graph, exact_inputs(random, n_tokens * columns), n_tokens, 2e-5f,
                    concat(type.name, " x ", n_tokens));
        }
    }
}

TEST(products_of_rows_that_are_quantized_in_pieces) {
    Random random(12);
    for (const Type type : {Type::q4_0, Type::q6_k}) {
        for (const int columns : {4096, 4352, 8448}) {
            Graph graph;
            graph.result =
                graph.add_product({.in = input(graph, columns), .products = {{{random.weight(type, columns, 5)}}}});
            compare(graph, exact_inputs(random, 3 * columns), 3, 5e-5f, concat(info(type).name, " by ", columns));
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
            // The sum may cancel, so a bias the size of its terms sets the scale of the error.
            const float largest =
                std::fabs(std::ranges::max(weight.decoded(), {}, [](float x) { return std::fabs(x); }));
            const Weight bias{"bias", Type::f32, 1, 1, 1, reinterpret_cast<const std::byte*>(&largest)};
            graph.result = graph.add_product({.in = input(graph, 256), .products = {{{&weight, &bias}}}});
            for (const float value : {1.0f, -1.0f}) {
                for (const int n_tokens : {1, 24})
                    compare(graph, std::vector(n_tokens * 256, value), n_tokens, 1e-4f, type.name);
            }
        }
    }
}

// Enough rows, columns and tokens for several of a GPU's tiles each way, after a norm that it may fuse.
TEST(large_products_of_mixed_types) {
    Random random(13);
    constexpr std::array types{Type::q4_k, Type::q6_k, Type::q8_0, Type::f16};
    for (const int n_tokens : {1, 3, 20, 140, 270}) {
        for (const bool gated : {false, true}) {
            const int columns = 256 * (n_tokens < 100 ? random.between(9, 20) : 3), rows = 16 * random.between(9, 14);
            const auto linear = [&](Type type) {
                return Linear{random.weight(type, columns, rows), random.weight(Type::f32, rows)};
            };
            const auto any_type = [&] { return types[random.between(0, 3)]; };
            Graph graph;
            const Value in = input(graph, columns),
                        normed = graph.add_norm({in, random.weight(Type::f32, columns), nullptr, 1e-5f});
            op::MatMul matmul{normed, {}, gated ? Activation::silu : Activation::none, 0.01f, in.columns(16, rows)};
            if (gated && n_tokens % 2 == 0) matmul.residual = {};
            for (int i = 0; i < 4; ++i) {
                const Type type = any_type();
                matmul.products.push_back({linear(type), gated ? linear(i == 0 ? any_type() : type) : Linear{}});
            }
            op::Arrange all{{{in, 0, 1, 0}}, 1};
            for (const Value out : graph.add_products(matmul)) all.pieces.push_back({out, 0, rows, 0});
            graph.result = graph.add_arrangement(all);
            // The CPU and one-token twins round these inputs to eight bits.
            compare(graph, reals(random, n_tokens * columns), n_tokens, 2e-2f, concat(n_tokens, gated ? " gated" : ""));
        }
    }
}

TEST(a_gpu_reads_weights_as_they_lie_or_in_parts) {
    Random random(14);
    const MappedFile any_file(__FILE__);
    for (const Gpu* gpu : tested_gpus()) {
        const Backend &sharing = altered(*gpu, true), &cramped = altered(*gpu, false, 200'000);
        for (const TypeInfo& type : runnable_types()) {
            const int columns = 512, rows = 420'000 / type.bytes_of(columns), n_tokens = random.between(0, 1) ? 1 : 13;
            const Weight* const weight = random.weight(type.type, columns, rows);
            Graph graph;
            const Value in = graph.add(op::Lookup{weight, op::Lookup::By::position, 1, input(graph, columns)}, columns);
            graph.result = graph.add_product({in, {{{weight}}}});
            const std::vector<float> vectors = reals(random, (rows < 3000 ? n_tokens : 1) * columns);
            const int n_rows = vectors.size() / columns;
            const std::vector<float> expected = run(graph, "reference", vectors, n_rows);
            check_close(run(graph, cramped, vectors, n_rows), expected, 2e-5f, concat(type.name, " in parts"));
            // Only what comes from a file is shared.
            const_cast<Weight*>(weight)->source = &any_file;
            check_close(run(graph, sharing, vectors, n_rows), expected, 2e-5f, concat(type.name, " as it lies"));
        }
    }
}

TEST(norms) {
    Random random(3);
    for (int round = 0; round < 40; ++round) {
        const int size = std::array{2, 7, 16, 33, 576}[round % 5], width = size * random.between(1, 3);
        const auto vector = [&] {
            return random.between(0, 2) == 0 ? nullptr : random.weight(Type::f16, random.between(0, 1) ? size : width);
        };
        Graph graph;
        const Value in = input(graph, width);
        graph.result = graph.add_norm({in, vector(), vector(), 0.01f, round % 2 == 0, size, round % 3 ? in : Value{}});
        compare(graph, reals(random, 40 * width), 40, 2e-6f, concat("round ", round));
    }
}

TEST(activations_alone_and_in_products) {
    Random random(6);
    for (int id = 0; id <= static_cast<int>(Activation::clamped_swiglu); ++id) {
        const auto activation = static_cast<Activation>(id);
        std::vector<float> vectors = reals(random, 9 * 42);
        for (float& value : vectors) value *= 8;
        const auto linear = [&] { return Linear{random.weight(Type::f16, 21, 37), random.weight(Type::f32, 37)}; };

        Graph gated, plain, spread;
        gated.result = gated.add_product({input(gated, 42).columns(3, 21), {{linear(), linear()}}, activation});
        compare(gated, vectors, 9, 2e-5f, concat("gated by ", id));
        if (activation == Activation::clamped_swiglu) continue;
        plain.result = plain.add_product({input(plain, 42).columns(3, 21), {{linear()}}, activation, 0.5f});
        compare(plain, vectors, 9, 2e-5f, concat("product with ", id));
        const Value in = input(spread, 42);
        spread.result =
            spread.add_elementwise({in, activation, in.columns(5, 6), 0.5f, random.weight(Type::f32, id % 2 ? 1 : 42)});
        compare(spread, vectors, 9, 2e-6f, concat("elementwise ", id));
    }
}

TEST(a_clamp_comes_after_the_rest_of_an_elementwise_op) {
    Random random(11);
    for (const int width : {1, 7, 131}) {
        Graph graph;
        const Value in = input(graph, width);
        graph.result = graph.add_elementwise(
            {.in = in, .activation = Activation::gelu_tanh, .scale = 2, .residual = in, .bounds = {{-0.25f, 0.5f}}});
        compare(graph, reals(random, 9 * width), 9, 2e-6f, concat("clamp of ", width));
    }
}

TEST(lookups_arrangements_and_a_matrix_for_each_head) {
    Random random(7);
    Graph graph;
    const Value in = input(graph, 24);
    const Value placed = graph.add(op::Lookup{random.weight(Type::f16, 24, 30), op::Lookup::By::position, 2, in}, 24);
    const Value heads = graph.add_arrangement({{{placed, 1, 5, 8}, {in, 20, 4, 0}}, 3});
    graph.result = graph.add_product({heads, {{{random.weight(Type::f32, 9, 11, 3)}}}});
    compare(graph, reals(random, 30 * 24), 30, 1e-5f, "three heads");
}

TEST(rope_and_attention) {
    Random random(4);
    for (int round = 0; round < 46; ++round) {
        const auto sometimes = [&] { return round >= 12 && random.between(0, 2) == 0; };
        KvShape shape{random.between(1, 3), 2 * random.between(1, 40), random.between(1, 90)};
        shape.encoded = sometimes();
        if (!shape.encoded && round % 2 == 0) shape.window = random.between(1, round % 4 ? 8 : 300);
        if (round % 5 == 4) {
            shape.key_size = round_up(shape.key_size, 32), shape.value_size = round_up(shape.value_size, 32);
            shape.key_type = std::array{Type::q8_0, Type::q4_0, Type::f16}[round % 3];
            shape.value_type = round % 2 ? Type::q8_0 : Type::q4_0;
        }
        // Sizes that a GPU's tensor cores take, and the largest that it can.
        constexpr std::pair<int, int> sizes[]{{64, 64},   {128, 128}, {256, 256}, {80, 80},
                                              {192, 128}, {32, 32},   {576, 512}};
        if (round >= 32)
            shape = {shape.n_heads, sizes[round % 7].first, sizes[round % 7].second, shape.window, shape.encoded};
        const int n_heads = shape.n_heads * random.between(1, 4), n_pairs = random.between(1, shape.key_size / 2);
        const int n_tokens = round < 7    ? round + 1
                             : round < 32 ? random.between(8, 560)
                                          : random.between(1, round < 39 ? 20 : 150);

        Graph graph;
        const int cache = graph.memory.add_cache(shape);
        const auto product = [&](int rows) { return op::MatMul::Product{{random.weight(Type::f16, 8, rows)}}; };
        const auto qkv =
            graph.add_products({input(graph, 8),
                                {product(n_heads * shape.key_size), product(shape.n_heads * shape.key_size),
                                 product(shape.n_heads * shape.value_size)}});
        const Value angles = graph.add(op::RopeAngles{reals(random, n_pairs), 1.1f}, 2 * n_pairs);
        op::RopeStore store{qkv[0], qkv[1], qkv[2], angles, round % 3 ? RopePairs::adjacent : RopePairs::halves, cache};
        if (sometimes()) store.sharpening = {0.2f, 50};

        op::Attention attention{graph.add(store, qkv[0].width), round < 32 ? 0.3f : 0.1f, cache,
                                sometimes() ? 2.0f : 0};
        if (sometimes()) attention.sinks = random.weight(Type::f32, n_heads);
        if (sometimes()) {
            attention.bias = {random.weight(Type::f32, n_heads, 8),
                              std::vector<uint8_t>(2 * random.between(1, 130) + 1)};
            std::ranges::generate(attention.bias.buckets, [&] { return random.between(0, 7); });
        }
        graph.result = graph.add(attention, n_heads * shape.value_size);
        // Now and then the two backends round a key or a value to neighbouring halves.
        compare(graph, reals(random, 8 * n_tokens), n_tokens, 1e-3f, concat("round ", round));
    }
}

TEST(routing) {
    Random random(11);
    for (int round = 0; round < 48; ++round) {
        const int n_groups = random.between(1, 5), n_open = random.between(1, n_groups), size = random.between(1, 6);
        const int n_experts = n_groups * size, n_chosen = random.between(1, n_open * size), n_tokens = 20;
        const auto vector_if = [&](bool wanted) { return wanted ? random.weight(Type::f32, n_experts) : nullptr; };

        Graph graph;
        const Value logits = input(graph, n_experts);
        const Value chosen = graph.new_value(n_chosen), shares = graph.new_value(n_chosen);
        const Routing routing{(round & 1) != 0, n_groups, n_open, 2.5f};
        graph.ops.push_back(
            op::Route{logits, (round & 2) != 0, chosen, shares, routing, vector_if(round & 4), vector_if(round & 8)});
        graph.result = graph.add_arrangement({{{chosen, 0, n_chosen, 0}, {shares, 0, n_chosen, 0}}, 1});

        std::vector<float> vectors = reals(random, n_tokens * n_experts);
        std::fill_n(vectors.begin(), n_experts, 0); // all experts tie
        compare(graph, vectors, n_tokens, 1e-6f, concat("round ", round));
    }
}

TEST(experts) {
    Random random(5);
    for (int round = 0; round < 12; ++round) {
        const int width = random.between(2, 50), hidden = random.between(1, 50),
                  n_tokens = round < 2 ? 1 : random.between(1, round % 4 ? 60 : 300);
        const int n_experts = random.between(1, 20), n_chosen = random.between(1, n_experts);
        const auto bank = [&](int columns, int rows) {
            return Linear{random.weight(Type::f32, columns, rows, n_experts),
                          random.weight(Type::f32, rows, n_experts)};
        };

        Graph graph;
        const Value in = input(graph, width), chosen = graph.new_value(n_chosen), shares = graph.new_value(n_chosen);
        const Value logits = graph.add_product({in, {{{random.weight(Type::f16, width, n_experts)}}}});
        graph.ops.push_back(op::Route{logits, round % 2 == 0, chosen, shares});
        const Value inner = graph.add_product({.in = in,
                                               .products = {{bank(width, hidden), bank(width, hidden)}},
                                               .activation = Activation::silu,
                                               .experts = chosen});
        const Value results = graph.add_product({.in = inner, .products = {{bank(hidden, width)}}, .experts = chosen});
        graph.result = graph.new_value(width);
        graph.ops.push_back(op::MixExperts{results, shares, 0.5f, in, graph.result});

        std::vector<float> vectors = reals(random, n_tokens * width);
        std::fill_n(vectors.begin(), width, 0); // all experts tie
        compare(graph, vectors, n_tokens, 1e-5f, concat("round ", round));
    }
}

// Whole units of rows, and counts of tokens that take a GPU through each of its ways to multiply.
TEST(quantized_experts) {
    Random random(15);
    for (const Type type : {Type::q4_k, Type::q6_k, Type::q8_0, Type::mxfp4}) {
        for (const int n_tokens : {1, 3, 20, 150}) {
            constexpr int columns = 256, n_experts = 8, n_chosen = 2;
            const int rows = 8 * random.between(4, 6);
            const auto bank = [&] {
                return Linear{random.weight(type, columns, rows, n_experts), random.weight(Type::f32, rows, n_experts)};
            };
            for (const bool gated : {false, true}) {
                Graph graph;
                const Value in = input(graph, n_chosen * columns), chosen = graph.new_value(n_chosen);
                graph.ops.push_back(op::Route{in.columns(0, n_experts), true, chosen, graph.new_value(n_chosen)});
                graph.result = graph.add_product({.in = gated ? in.columns(0, columns) : in,
                                                  .products = {{bank(), gated ? bank() : Linear{}}},
                                                  .activation = gated ? Activation::silu : Activation::none,
                                                  .experts = chosen});
                compare(graph, exact_inputs(random, n_tokens * in.width), n_tokens, 2e-5f,
                        concat(info(type).name, " x ", n_tokens, gated ? " gated" : ""));
            }
        }
    }
}
