// The ops with a state, against the reference on every tier and GPU, and against themselves with the tokens cut into
// runs.
#include <cstdlib>

#include "check.h"
#include "harness.h"
#include "model/blocks/recurrent.h"
#include "subjects.h"

using namespace llama;
using namespace llama::test;

namespace {

// A graph whose values are all columns of its input.
struct Bench {
    static constexpr int width = 4000;

    explicit Bench(Random& source) : random(source), in(graph.add(op::Input{.out = {}}, width)) {}

    Value columns(int count) { return in.columns(random.between(0, width - count), count); }
    const Weight* weight(int columns, int rows = 1) { return random.weight(Type::f32, columns, rows); }

    const Weight* rates(int columns, int rows = 1) {
        const Weight* const any = weight(columns, rows);
        for (float& rate : std::span(reinterpret_cast<float*>(const_cast<std::byte*>(any->data)), columns * rows)) {
            rate = -std::pow(100.0f, rate) / 10;
        }
        return any;
    }

    ScanHeads heads(int n_keys, int sharers, int key_size, int value_size) {
        return {columns(n_keys * key_size),
                columns(n_keys * key_size),
                columns(n_keys * sharers * value_size),
                n_keys * sharers,
                n_keys,
                random.between(0, 1) == 1};
    }

    ScanHeads any_heads() {
        return heads(random.between(1, 3), random.between(1, 3), random.between(1, 70), random.between(1, 70));
    }

    // One sequence, in runs of up to `longest` tokens.
    std::vector<float> run(const Backend& backend, int longest) {
        const auto residence = backend.load(graph, {});
        const auto pages = residence->make_pages(graph.memory);
        std::vector<int32_t> counting(n_tokens);
        std::iota(counting.begin(), counting.end(), 0);
        Run sequence{.first_row = 0, .n_rows = 0, .first_slot = 0};
        for (const Pool pool : {Pool::full, Pool::state}) {
            const int n_pages = pool == Pool::state ? 1 : n_tokens / page_slots + 1;
            for (int i = 0; graph.memory.uses(pool) && i < n_pages; ++i) {
                pages->add_page(pool);
                pages->zero_page(pool, i);
            }
            sequence.pages[pool] = std::span(counting).first(n_pages);
        }

        ThreadPool threads(2);
        const auto executor = residence->compile(graph, *pages, n_tokens);
        std::vector<float> result(static_cast<size_t>(n_tokens) * graph.result.width);
        for (int& first = sequence.first_slot; first < n_tokens; first += sequence.n_rows) {
            sequence.n_rows = std::min(longest < n_tokens ? random.between(1, longest) : longest, n_tokens - first);
            const auto rows = std::span(counting).first(sequence.n_rows);
            executor->run({std::span(counting).subspan(first, sequence.n_rows),
                           &tokens[first],
                           &vectors[first * width],
                           {&sequence, 1},
                           rows,
                           &result[first * graph.result.width],
                           threads,
                           [] {}});
        }
        return result;
    }

    void check(Value result, float tolerance = 2e-5f) {
        graph.result = result;
        vectors.resize(n_tokens * width);
        std::ranges::generate(vectors, [&] { return 3 * random.real(); });
        tokens.resize(n_tokens);
        std::ranges::generate(tokens, [&] { return random.between(0, 5); });

        const std::vector<float> expected = run(find_backend("reference"), 40);
        for (const Subject& subject : subjects()) {
            const std::vector<float> actual = run(subject.chosen(), n_tokens);
            const float allowed = subject.in_halves && !graph.memory.caches.empty() ? tolerance + 2e-3f : tolerance;
            check_close(actual, expected, allowed, subject.name);
            for (const int longest : {1, 7, 50}) {
                const std::vector<float> in_runs = run(subject.chosen(), longest);
                check_close(in_runs, expected, allowed, concat(subject.name, " in runs of ", longest));
                CHECK(!subject.tier || in_runs == actual, subject.name, " in runs of ", longest);
            }
        }
        test::set_variable("LLAMA_CPU_TIER", nullptr);
    }

    Random& random;
    Graph graph;
    Value in;
    int n_tokens = 75;
    std::vector<float> vectors;
    std::vector<int32_t> tokens;
};

void repeat(unsigned seed, int times, void (*body)(Bench&, Random&)) {
    Random random(seed);
    for (int i = 0; i < times; ++i) {
        Bench bench(random);
        body(bench, random);
    }
}

} // namespace

TEST(convolutions) {
    repeat(1, 20, [](Bench& bench, Random& random) {
        const int width = random.between(1, 600);
        bench.check(add_convolution(bench.graph,
                                    {.in = bench.columns(width),
                                     .taps = random.between(0, 3) ? bench.weight(random.between(1, 5), width) : nullptr,
                                     .fixed_taps = {0.5f, -2, 1},
                                     .bias = random.between(0, 1) ? bench.weight(width) : nullptr,
                                     .dilation = random.between(1, 3),
                                     .silu = random.between(0, 1) == 1}));
    });
}

TEST(the_delta_rule) {
    repeat(2, 12, [](Bench& bench, Random&) {
        const ScanHeads heads = bench.any_heads();
        const ScanSteps time{bench.columns(heads.count), bench.weight(heads.count), bench.rates(heads.count)};
        bench.check(add_scan(bench.graph, op::DeltaRule{heads, time, bench.columns(heads.count)}));
    });
}

TEST(selective_scans_by_head) {
    repeat(3, 12, [](Bench& bench, Random&) {
        const ScanHeads heads = bench.any_heads();
        const ScanSteps time{bench.columns(heads.count), bench.weight(heads.count), bench.rates(heads.count)};
        bench.check(add_scan(bench.graph, op::SelectiveScan{heads, time, bench.weight(heads.count)}));
    });
}

TEST(selective_scans_by_column) {
    repeat(4, 12, [](Bench& bench, Random& random) {
        const int n_rows = random.between(1, 20), width = random.between(1, 600);
        // Steps of up to 90 either way reach both ends of the softplus.
        const float scale = random.between(0, 1) ? 1.0f : 30.0f;
        const Value steps = bench.graph.add_elementwise({.in = bench.columns(width), .scale = scale});
        const ScanSteps time{steps, bench.weight(width), bench.rates(n_rows, width)};
        bench.check(add_scan(bench.graph,
                             op::SelectiveScan{bench.heads(1, 1, n_rows, width), time, bench.weight(width), true}));
    });
}

TEST(rwkv_6_scans) {
    repeat(5, 12, [](Bench& bench, Random&) {
        const ScanHeads heads = bench.any_heads();
        bench.check(
            add_scan(bench.graph, op::Wkv6{heads, bench.columns(heads.keys.width), bench.weight(heads.keys.width)}));
    });
}

TEST(rwkv_7_scans) {
    repeat(6, 12, [](Bench& bench, Random&) {
        const ScanHeads heads = bench.any_heads();
        const int width = heads.keys.width;
        const Value bonus = bench.graph.new_value(heads.values.width);
        const Value out =
            add_scan(bench.graph, op::Wkv7{heads, bench.columns(width), bench.columns(width), bench.weight(width),
                                           bench.weight(width), bench.weight(width), bonus});
        bench.check(bench.graph.add_elementwise({.in = out, .residual = bonus}));
    });
}

TEST(the_largest_scan_over_a_long_run) {
    repeat(10, 1, [](Bench& bench, Random&) {
        bench.n_tokens = 270;
        const ScanHeads heads = bench.heads(1, 1, 256, 40);
        const ScanSteps time{bench.columns(heads.count), bench.weight(heads.count), bench.rates(heads.count)};
        bench.check(add_scan(bench.graph, op::DeltaRule{heads, time, bench.columns(heads.count)}));
    });
}

// Short runs late in a sequence are where a GPU cuts the slots into parts.
TEST(attention_a_few_tokens_at_a_time) {
    repeat(11, 4, [](Bench& bench, Random& random) {
        const int size = 32 << random.between(0, 2), n_heads = random.between(1, 5);
        bench.n_tokens = 400;
        const int cache = bench.graph.memory.add_cache({1, size, size});
        bench.graph.ops.push_back(
            op::RopeStore{.keys = bench.columns(size), .new_values = bench.columns(size), .cache = cache});
        const Weight* const sinks = random.between(0, 1) ? bench.weight(n_heads) : nullptr;
        bench.check(bench.graph.add(op::Attention{bench.in.columns(8, n_heads * size), 0.05f, cache, 0, sinks},
                                    n_heads * size));
    });
}

// A GPU may do all this in one launch for a lone token.
TEST(whole_steps_of_attention) {
    repeat(12, 12, [](Bench& bench, Random& random) {
        Graph& graph = bench.graph;
        const int size = 64 << random.between(0, 2), n_keys = random.between(1, 2),
                  n_heads = n_keys * random.between(1, 3);
        const int n_pairs = 8 * random.between(1, size / 16);
        bench.n_tokens = 150;
        const auto heads = [&](int first, int count, bool normed) {
            const Value raw = bench.in.columns(first, count * size);
            return normed ? graph.add_norm({raw, bench.weight(size), nullptr, 0.01f, false, size}) : raw;
        };
        const Value angles = graph.add(op::RopeAngles{bench.weight(n_pairs)->decoded()}, 2 * n_pairs);
        const op::RopeStore store{heads(0, n_heads, random.between(0, 1)),
                                  heads(2000, n_keys, random.between(0, 1)),
                                  heads(3000, n_keys, false),
                                  angles,
                                  random.between(0, 1) ? RopePairs::adjacent : RopePairs::halves,
                                  graph.memory.add_cache({n_keys, size, size})};
        const Weight* const sinks = random.between(0, 1) ? bench.weight(n_heads) : nullptr;
        const op::Attention attention{graph.add(store, n_heads * size), 0.05f, store.cache, 2.0f * random.between(0, 1),
                                      sinks};
        bench.check(graph.add(attention, n_heads * size), 1e-3f);
    });
}

TEST(ngram_lookups) {
    repeat(7, 8, [](Bench& bench, Random& random) {
        const op::NgramLookup lookup{
            .table = random.weight(Type::q8_0, 32, 200),
            .multipliers = {0x1234567890abcdef, 0xfedcba9876543211, 77777777777, 999331},
            .heads = {{2, 0, 53}, {3, 53, 59}, {4, 112, 88}},
            .boundary = random.between(0, 5),
            .placeholder = 0,
            .state = bench.graph.memory.add_state(4),
        };
        bench.check(bench.graph.add(lookup, 3 * 32), 0);
    });
}

TEST(affinities) {
    repeat(8, 8, [](Bench& bench, Random& random) {
        const int n_groups = random.between(1, 4), width = n_groups * random.between(1, 100);
        bench.check(bench.graph.add(op::Affinity{bench.columns(width), bench.columns(width)}, n_groups), 2e-4f);
    });
}

TEST(attention_to_chosen_blocks) {
    repeat(9, 6, [](Bench& bench, Random& random) {
        Graph& graph = bench.graph;
        bench.n_tokens = 600;
        const auto cache_of = [&](int n_heads, int size) {
            const int cache = graph.memory.add_cache({n_heads, size, size});
            graph.ops.push_back(op::RopeStore{
                .keys = bench.columns(n_heads * size), .new_values = bench.columns(n_heads * size), .cache = cache});
            return cache;
        };
        const int size = random.between(1, 7);
        const op::ChooseBlocks choose{bench.columns(random.between(1, 3) * 8), cache_of(1, 8), size};
        const Value chosen = graph.add(choose, random.between(1, 90) / size + 1);
        const op::Attention attention{
            .queries = bench.columns(4 * 8), .scale = 0.1f, .cache = cache_of(2, 8), .sparsity = {chosen, size}};
        bench.check(graph.add(attention, 4 * 8));
    });
}
