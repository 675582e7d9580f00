// Attention over one segment, for a few queries that share a key head: two small matrix products around a softmax.
// As in the weights' tiles, a lane is one output, so a query's sums do not depend on its neighbours.
#pragma once

#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/simd.h"

namespace llama::cpu {
namespace {

// How many vectors of outputs each query keeps in registers.
template <int queries>
constexpr int attention_vectors = registers >= 32 || queries <= 2 ? 4 : 2;

// sums[q][v] += the sum over i < count of factors(q)[i] * the halves at i * step + v * vector_step.
template <int queries, int vectors>
void add_products(Floats (&sums)[queries][vectors], auto factors, const uint16_t* halves, int count, size_t step,
                  size_t vector_step) {
    for (int i = 0; i < count; ++i, halves += step) {
        LLAMA_UNROLL for (int q = 0; q < queries; ++q) {
            const Floats factor = splat(factors(q)[i]);
            LLAMA_UNROLL for (int v = 0; v < vectors; ++v) {
                sums[q][v] = fma(factor, load_halves(halves + v * vector_step), sums[q][v]);
            }
        }
    }
}

template <int n_queries>
void score(const Segment& segment, const float* const* queries, int n_slots, float (*scores)[segment_slots]) {
    constexpr int vectors = attention_vectors<n_queries>;
    for (int slot = 0; slot < n_slots; slot += vectors * lanes) {
        const uint16_t* keys = segment.keys[slot / page_slots] + slot % page_slots * segment.key_size;
        Floats sums[n_queries][vectors] = {};
        add_products(sums, [&](int q) { return queries[q]; }, keys, segment.key_size, lanes, lanes * segment.key_size);
        LLAMA_UNROLL for (int q = 0; q < n_queries; ++q) {
            LLAMA_UNROLL for (int v = 0; v < vectors; ++v)
                store(&scores[q][slot + v * lanes], sums[q][v] * segment.scale);
        }
    }
}

// Turns the visible scores into weights.
inline PartialTail weigh(float* scores, int visible) {
    const int last = (visible - 1) / lanes * lanes;
    const Floats hidden = splat(-__builtin_inff());
    Floats highest = lane_numbers() < visible - last ? load<Floats>(scores + last) : hidden;
    store(scores + last, highest);
    for (int slot = 0; slot < last; slot += lanes) highest = greater(highest, load<Floats>(scores + slot));
    const float highest_score = max_of(highest);

    Floats total{};
    for (int slot = 0; slot <= last; slot += lanes) {
        const Floats weights = exponential(load<Floats>(scores + slot) - highest_score);
        store(scores + slot, weights);
        total += weights;
    }
    return {highest_score, sum_of(total)};
}

template <int n_queries, int vectors>
void blend(const Segment& segment, const float (*weights)[segment_slots], const int* visible, int dimension,
           float* partials, size_t partial_size) {
    Floats sums[n_queries][vectors] = {};
    for (int slot = 0; slot < visible[0]; slot += page_slots) {
        add_products(
            sums, [&](int q) { return weights[q] + slot; }, segment.values[slot / page_slots] + dimension,
            lesser(visible[0] - slot, page_slots), segment.padded_value_size, lanes);
    }
    // A slot that a query cannot see is skipped, because a weight of zero would not hide a NaN in it.
    for (int slot = visible[0]; slot < visible[n_queries - 1]; ++slot) {
        const uint16_t* values =
            segment.values[slot / page_slots] + slot % page_slots * segment.padded_value_size + dimension;
        LLAMA_UNROLL for (int q = 1; q < n_queries; ++q) {
            if (slot >= visible[q]) continue;
            LLAMA_UNROLL for (int v = 0; v < vectors; ++v) sums[q][v] =
                fma(splat(weights[q][slot]), load_halves(values + v * lanes), sums[q][v]);
        }
    }
    LLAMA_UNROLL for (int q = 0; q < n_queries; ++q) {
        LLAMA_UNROLL for (int v = 0; v < vectors; ++v)
            store(partials + q * partial_size + dimension + v * lanes, sums[q][v]);
    }
}

template <int n_queries>
[[gnu::flatten]] void attend(const Segment& segment, const float* const* queries, const int* visible, float* partials) {
    constexpr int vectors = attention_vectors<n_queries>;
    const int size = segment.padded_value_size;
    const size_t partial_size = size + sizeof(PartialTail) / sizeof(float);

    alignas(64) float scores[n_queries][segment_slots];
    score<n_queries>(segment, queries, visible[n_queries - 1], scores);
    LLAMA_NO_UNROLL for (int q = 0; q < n_queries; ++q) {
        store(partials + q * partial_size + size, weigh(scores[q], visible[q]));
    }

    int dimension = 0;
    for (; dimension + vectors * lanes <= size; dimension += vectors * lanes) {
        blend<n_queries, vectors>(segment, scores, visible, dimension, partials, partial_size);
    }
    for (; dimension < size; dimension += lanes) {
        blend<n_queries, 1>(segment, scores, visible, dimension, partials, partial_size);
    }
}

void merge_partial(float* into, const float* partial, int size) {
    const auto old = load<PartialTail>(into + size), added = load<PartialTail>(partial + size);
    const float highest = greater(old.highest_score, added.highest_score);
    const Floats keep = exponential(splat(old.highest_score - highest));
    const Floats take = exponential(splat(added.highest_score - highest));
    for (int i = 0; i < size; i += lanes) {
        store(into + i, fma(load<Floats>(into + i), keep, load<Floats>(partial + i) * take));
    }
    store(into + size, PartialTail{highest, old.total_weight * keep[0] + added.total_weight * take[0]});
}

} // namespace
} // namespace llama::cpu
