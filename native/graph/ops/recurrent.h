// Ops that carry a state from each token of a sequence to the next. `state` comes from MemoryLayout::add_state.
#pragma once

#include <cstddef>
#include <vector>

#include "graph/state_strip.h"
#include "graph/value.h"

namespace llama {

// What every scan has. Each head keeps a matrix S, to which a token adds about key * value^T, and which the query
// then reads. S has a row for each dimension of a key and a column for each dimension of a value.
struct ScanHeads {
    Value queries, keys, values;
    int count;
    int n_keys = count; // the heads of the queries and the keys, which divide `count`
    bool tiled = false; // heads take the keys in turn. Otherwise neighbours share one
    size_t state = 0;

    int key_size() const { return keys.width / n_keys; }
    int value_size() const { return values.width / count; }
    int first_key(int head) const { return (tiled ? head % n_keys : head / (count / n_keys)) * key_size(); }

    // A matrix lies as [column / state_strip][row][column % state_strip], padded to whole strips, on every backend.
    size_t index(int head, int row, int column) const {
        const size_t strip = static_cast<size_t>(head) * ((value_size() - 1) / state_strip + 1) + column / state_strip;
        return (strip * key_size() + row) * state_strip + column % state_strip;
    }
    size_t state_floats() const { return index(count, 0, 0); }
};

// A token's step is softplus(steps + bias). Over it, S decays by exp(step * rate).
struct ScanSteps {
    Value steps;
    const Weight* bias;
    const Weight* rates;
};

// A scan's `passes` are the multiply-adds that a token takes for each float of S: to decay, write and read it, and in
// some to recall from it too.
namespace op {

// out = bias + the sum of each tap times an earlier row of `in`, column by column, and then SiLU if `silu`. The last
// tap takes the token's own row, and each of the others the row `dilation` tokens before that of the next.
struct Convolve {
    static constexpr bool needs_all_tokens = true;

    Value in;
    const Weight* taps = nullptr;       // a row for each column of `in`,
    std::vector<float> fixed_taps = {}; // or the same for all
    const Weight* bias = nullptr;
    int dilation = 1;
    bool silu = false;
    size_t state = 0; // the last span() rows, oldest first
    Value out = {};

    int n_taps() const { return taps ? taps->columns : static_cast<int>(fixed_taps.size()); }
    int span() const { return (n_taps() - 1) * dilation; }

    std::vector<Value> values() const { return {in, out}; }
    std::vector<const Weight*> vectors() const { return {taps, bias}; }
};

// The gated delta rule. With q and k divided by sqrt(their sum of squares + 1e-6), S decays, and then
// S += sigmoid(strength) * k (v - S^T k)^T, and out = S^T q / sqrt(key size). Steps and strengths are by head.
struct DeltaRule {
    static constexpr bool needs_all_tokens = true;
    static constexpr int passes = 4;

    ScanHeads heads;
    ScanSteps time;
    Value strengths;
    Value out = {};

    std::vector<Value> values() const { return {heads.queries, heads.keys, heads.values, time.steps, strengths, out}; }
    std::vector<const Weight*> vectors() const { return {time.bias, time.rates}; }
};

// Mamba's scan. S decays, and then S += step * k v^T, and out = S^T q + skip * v. Steps, rates and skips are by head.
// If `by_column`, there is one head, whose every column has a step, a skip, and a rate for each row.
struct SelectiveScan {
    static constexpr bool needs_all_tokens = true;
    static constexpr int passes = 3;

    ScanHeads heads;
    ScanSteps time;
    const Weight* skips;
    bool by_column = false;
    Value out = {};

    std::vector<Value> values() const { return {heads.queries, heads.keys, heads.values, time.steps, out}; }
    std::vector<const Weight*> vectors() const { return {time.bias, time.rates, skips}; }
};

// RWKV 6. out = S^T q + (q . bonus * k) v. Then each row of S decays by exp(-exp(decay)), and S += k v^T.
struct Wkv6 {
    static constexpr bool needs_all_tokens = true;
    static constexpr int passes = 3;

    ScanHeads heads;
    Value decays;
    const Weight* bonus;
    Value out = {};

    std::vector<Value> values() const { return {heads.queries, heads.keys, heads.values, decays, out}; }
    std::vector<const Weight*> vectors() const { return {bonus}; }
};

// RWKV 7. With a = sigmoid(strengths), u = k * key_scales at unit length, w = k * (1 + (a - 1) * key_shares), and each
// row's d = exp(-exp(-1/2) * sigmoid(decay)): S = d * S - (a * u) (S^T u)^T + w v^T. out = S^T q, and
// bonus_out = (q . bonus * w) v.
struct Wkv7 {
    static constexpr bool needs_all_tokens = true;
    static constexpr int passes = 4;

    ScanHeads heads;
    Value decays, strengths;
    const Weight *key_scales, *key_shares, *bonus;
    Value bonus_out;
    Value out = {};

    std::vector<Value> values() const {
        return {heads.queries, heads.keys, heads.values, decays, strengths, bonus_out, out};
    }
    std::vector<const Weight*> vectors() const { return {key_scales, key_shares, bonus}; }
};

} // namespace op
} // namespace llama
