#include "model/quantize/mixes.h"

#include <algorithm>

#include "base/error.h"

namespace llama {
namespace {

using enum Type;
using Rule = Mix::Rule;

constexpr uint32_t bit(QuantRole role) { return 1u << static_cast<int>(role); }
constexpr uint32_t embd = bit(QuantRole::embedding), q = bit(QuantRole::query), k = bit(QuantRole::key),
                   v = bit(QuantRole::value), o = bit(QuantRole::attention_output), g = bit(QuantRole::gate),
                   u = bit(QuantRole::up), d = bit(QuantRole::down), any = ~0u;

// Errors in the first layers pass through all the others, and those in the last reach the logits undamped.
bool first_two(const TensorSite& t) { return t.depth < 2; }
bool first_four(const TensorSite& t) { return t.depth < 4; }
bool earliest(const TensorSite& t) { return t.depth < t.n_layers / 16; }
bool early(const TensorSite& t) { return t.depth < t.n_layers / 8; }
bool ends(const TensorSite& t) { return early(t) || t.depth >= 7 * t.n_layers / 8; }
bool middle(const TensorSite& t) { return !ends(t); }
bool half(const TensorSite& t) { return ends(t) || (t.depth - t.n_layers / 8) % 3 == 2; } // the ends, and each third
bool early_calibrated(const TensorSite& t) { return early(t) && t.calibrated; }
bool early_uncalibrated(const TensorSite& t) { return early(t) && !t.calibrated; }

// Where a tensor is a small share of its model, more bits for it cost little.
bool grouped(const TensorSite& t) { return t.heads_per_key >= 4; }
bool grouped_or_moe(const TensorSite& t) { return grouped(t) || t.n_experts >= 4; }
bool like_70b(const TensorSite& t) { return t.n_layers == 80 && grouped(t); }
bool eight_experts(const TensorSite& t) { return t.n_experts == 8; }
bool half_of_eight_experts(const TensorSite& t) { return eight_experts(t) && half(t); }
bool bank(const TensorSite& t) { return t.is_expert_bank; }

constexpr Rule moe_kv{k | v, q8_0, eight_experts}, moe_k{k, q4_k, eight_experts}, moe_o{o, q5_k, eight_experts},
    v_70b{v, q5_k, like_70b}, v_grouped{v, q4_k, grouped}, v_cheap{v, q4_k, grouped_or_moe};

// clang-format off
constexpr Mix mixes[] = {
    // id, name,      base,    output, exceptions
    { 0, "F32",       f32,     f32},
    { 1, "F16",       f16,     f16},
    {32, "BF16",      bf16,    bf16},
    { 7, "Q8_0",      q8_0,    q8_0},
    {18, "Q6_K",      q6_k,    q6_k, {{moe_kv}}},
    { 9, "Q5_1",      q5_1,    q6_k, {{moe_kv}}},
    { 8, "Q5_0",      q5_0,    q6_k, {{moe_kv, {d, q5_1, early_calibrated}}}},
    {17, "Q5_K_M",    q5_k,    q6_k, {{moe_kv, {v | d, q6_k, half}}}},
    {16, "Q5_K_S",    q5_k,    q6_k, {{moe_kv}}},
    { 3, "Q4_1",      q4_1,    q6_k, {{moe_kv}}},
    { 2, "Q4_0",      q4_0,    q6_k, {{moe_kv, {d, q4_1, early_calibrated}}}},
    {15, "Q4_K_M",    q4_k,    q6_k, {{moe_kv, moe_o, {v | d, q6_k, half}, v_70b}}},
    {14, "Q4_K_S",    q4_k,    q6_k, {{moe_kv, moe_o, v_70b, {v, q5_k, first_four}, {d, q5_k, early}}}},
    {25, "IQ4_NL",    iq4_nl,  q6_k, {{moe_kv, moe_o, {v, q5_k, grouped}, {d, q5_k, early_uncalibrated}}}},
    {30, "IQ4_XS",    iq4_xs,  q6_k, {{moe_kv, moe_o, {v, q5_k, grouped}, {d, q5_k, early_uncalibrated}}}},
    {39, "NVFP4",     nvfp4,   q6_k, {{moe_kv}}},
    {38, "MXFP4_MOE", q8_0,    q8_0, {{{any, mxfp4, bank}}}},
    {13, "Q3_K_L",    q3_k,    q6_k, {{moe_kv, {o, q3_k, eight_experts}, {v | o | d, q5_k}}}},
    {12, "Q3_K_M",    q3_k,    q6_k, {{moe_kv, moe_o, v_70b, {v, q5_k, first_two}, {d, q5_k, earliest}, {v | o | d, q4_k}}}},
    {11, "Q3_K_S",    q3_k,    q6_k, {{moe_kv, moe_o, v_70b}}},
    {27, "IQ3_M",     iq3_s,   q6_k, {{moe_kv, moe_o, v_70b, {v | o, q4_k}, {d, q4_k, early}, {d, q4_k, half_of_eight_experts}}}},
    {26, "IQ3_S",     iq3_s,   q6_k, {{moe_kv, moe_o, v_70b, v_grouped}}},
    {22, "IQ3_XS",    iq3_s,   q6_k, {{moe_kv, moe_o, v_70b, v_grouped, {q | k, iq3_xxs}, {g | u, iq3_xxs, middle}}}},
    {23, "IQ3_XXS",   iq3_xxs, q5_k, {{moe_kv, moe_o, v_70b, v_grouped, {q | k, iq2_s}, {embd | o, iq3_s}}}},
    {10, "Q2_K",      q2_k,    q6_k, {{moe_kv, moe_o, v_70b, v_grouped, {v | o | d, q3_k}}}},
    {21, "Q2_K_S",    q2_k,    q6_k, {{moe_kv, v_70b, v_grouped, {d, q4_k, early}}}},
    {29, "IQ2_M",     iq2_s,   q5_k, {{moe_k, moe_o, v_cheap, {embd | v | o, iq3_s}, {d, iq3_s, early}}}},
    {28, "IQ2_S",     iq2_xs,  q5_k, {{moe_k, moe_o, v_cheap, {embd | v | o, iq3_s}, {d, iq3_s, early}}}},
    {20, "IQ2_XS",    iq2_xs,  q5_k, {{moe_k, moe_o, v_cheap, {embd | v, q2_k}, {d, q2_k, early}}}},
    {19, "IQ2_XXS",   iq2_xxs, q5_k, {{moe_k, moe_o, v_cheap, {embd | v, q2_k}, {d, q2_k, early}}}},
    {31, "IQ1_M",     iq1_m,   q5_k, {{moe_k, moe_o, v_cheap, {embd | v, q2_k}, {d, q2_k, early}, {o, iq2_xxs}}}},
    {24, "IQ1_S",     iq1_s,   q5_k, {{moe_k, moe_o, v_cheap, {embd | v, q2_k}, {d, q2_k, early}, {o, iq2_xxs}}}},
    {37, "TQ2_0",     tq2_0,   q6_k, {{moe_kv, {embd, q4_k}}}},
    {36, "TQ1_0",     tq1_0,   q6_k, {{moe_kv, {embd, q4_k}}}},
    {40, "Q1_0",      q1_0,    q6_k, {{moe_kv}}},
};
// clang-format on

// Among the types with blocks of 32.
Type stand_in_for(Type type) {
    switch (type) {
    case q6_k: return q8_0;
    case q5_k: return q5_1;
    case q4_k: return q5_0;
    case tq1_0:
    case tq2_0:
    case q1_0: return q4_0; // its even steps hold -1, 0 and 1 exactly
    default: return iq4_nl;
    }
}

Type type_by_rules(const Mix& mix, const TensorSite& tensor) {
    if (tensor.role == QuantRole::output) return tensor.columns % info(mix.output).block_size == 0 ? mix.output : q8_0;
    for (const Rule& rule : mix.rules) {
        if ((rule.roles & bit(tensor.role)) && (!rule.applies || rule.applies(tensor))) return rule.type;
    }
    return mix.base;
}

} // namespace

Type Mix::type_for(const TensorSite& tensor, bool pure) const {
    const Type type = pure ? base : type_by_rules(*this, tensor);
    return tensor.drafts && llama::needs_importance(type) ? q4_k : type;
}

bool Mix::needs_importance() const {
    return llama::needs_importance(base) || std::ranges::any_of(rules, llama::needs_importance, &Rule::type);
}

const Mix* find_mix(uint32_t file_type) {
    const Mix* mix = std::ranges::find(mixes, file_type, &Mix::file_type);
    return mix == std::end(mixes) ? nullptr : mix;
}

const Mix& mix_for(uint32_t file_type) {
    const Mix* mix = find_mix(file_type);
    if (!mix) fail(Status::invalid_argument, "there is no mix with the file type ", file_type);
    return *mix;
}

std::vector<const Mix*> mixes_by_size() {
    std::vector<const Mix*> found;
    for (const std::string_view name :
         {"F16", "Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q4_K_M", "Q4_K_S", "IQ4_XS", "Q3_K_L", "Q3_K_M", "Q3_K_S",
          "IQ3_XXS", "Q2_K", "IQ2_M", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S"}) {
        found.push_back(std::ranges::find(mixes, name, &Mix::name));
    }
    return found;
}

bool needs_importance(Type type) {
    return type == iq1_s || type == iq1_m || type == iq2_xxs || type == iq2_xs || type == iq2_s;
}

Type fitting_type(Type wanted, int64_t columns) {
    for (const Type type : {wanted, stand_in_for(wanted)}) {
        if (columns % info(type).block_size == 0) return type;
    }
    return f16;
}

} // namespace llama
