// Random weights, and a way to run a graph on them without a file.
#pragma once

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <random>

#include "backends/registry.h"
#include "check.h"
#include "model/weight_source.h"
#include "quant/encode/encoder.h"

namespace llama::test {

class Random : public WeightSource {
public:
    explicit Random(unsigned seed) : engine_(seed) {}

    int between(int lowest, int highest) { return lowest + static_cast<int>(engine_() % (highest - lowest + 1)); }
    float real() { return static_cast<float>(between(-100000, 100000)) / 100000; }

    // Quantized blocks are random bits, redrawn until their values are modest, so that every field takes every value.
    const Weight* weight(Type type, int columns, int rows = 1, int experts = 1) {
        Weight& weight = weights_.emplace_back(Weight{"random", type, columns, rows, experts});
        std::vector<std::byte>& bytes = storage_.emplace_back(weight.bytes());
        weight.data = bytes.data();
        const TypeInfo& format = info(type);
        std::vector<float> values(format.block_size);
        for (std::byte* block = bytes.data(); block != bytes.data() + bytes.size(); block += format.block_bytes) {
            if (format.block_size == 1) {
                values[0] = real();
                encoder_for(type)(values.data(), nullptr, block, 1);
                continue;
            }
            do {
                std::generate_n(block, format.block_bytes, [&] { return static_cast<std::byte>(engine_()); });
                format.decode(block, values.data(), values.size());
            } while (!std::ranges::all_of(values, [](float value) { return std::fabs(value) < 4; }));
        }
        return &weight;
    }

    const Weight* find(const TensorSpec& spec) override {
        if (spec.optional) return nullptr;
        const Weight*& known = named_[spec.name];
        return known ? known : known = weight(Type::f16, spec.shape[0], spec.shape[1], spec.shape[2]);
    }

private:
    std::mt19937 engine_;
    std::deque<Weight> weights_;
    std::deque<std::vector<std::byte>> storage_;
    std::map<std::string, const Weight*> named_;
};

// Runs one sequence of hidden states through a graph, and returns its result for each.
inline std::vector<float> run(const Graph& graph, const Backend& backend, const std::vector<float>& vectors,
                              int n_tokens, LoadOptions options = {}) {
    const auto residence = backend.load(graph, options);
    const auto pages = residence->make_pages(graph.memory);
    std::vector<int32_t> counting(n_tokens);
    std::iota(counting.begin(), counting.end(), 0);
    const auto page_ids = std::span(counting).first((n_tokens + page_slots - 1) / page_slots);
    Run sequence{.first_row = 0, .n_rows = n_tokens, .first_slot = 0, .n_encoded = n_tokens};
    for (const Pool pool : all_pools) {
        if (!graph.memory.uses(pool)) continue;
        sequence.pages[pool] = page_ids;
        for (size_t i = 0; i < page_ids.size(); ++i) pages->add_page(pool);
    }

    ThreadPool threads(2);
    std::vector<float> result(static_cast<size_t>(n_tokens) * graph.result.width);
    residence->compile(graph, *pages, n_tokens)
        ->run({counting, nullptr, vectors.data(), {&sequence, 1}, counting, result.data(), threads, [] {}});
    return result;
}

inline std::vector<float> run(const Graph& graph, const char* device, const std::vector<float>& vectors, int n_tokens) {
    return run(graph, find_backend(device), vectors, n_tokens);
}

// No element may be further from the reference's than `tolerance` times the largest of those.
inline void check_close(const std::vector<float>& actual, const std::vector<float>& expected, float tolerance,
                        const std::string& what) {
    const float bound = tolerance * std::fabs(std::ranges::max(expected, {}, [](float x) { return std::fabs(x); }));
    for (size_t i = 0; i < expected.size(); ++i) {
        CHECK(std::fabs(actual[i] - expected[i]) <= bound, what, " at ", i, ": ", actual[i], " for ", expected[i],
              ", more than ", bound, " off");
    }
}

} // namespace llama::test
