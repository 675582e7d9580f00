#include "graph/profile.h"

#include <iterator>
#include <string_view>

#include "base/concat.h"

namespace llama {
namespace {

// In the order of Op's alternatives.
constexpr std::string_view op_names[] = {
    "input",         "lookup",   "norm",          "elementwise",    "arrange",     "keep outputs",
    "emit",          "matmul",   "route",         "mix experts",    "rope angles", "rope and store",
    "attention",     "convolve", "delta rule",    "selective scan", "wkv6",        "wkv7",
    "n-gram lookup", "affinity", "choose blocks", "send",           "receive"};
static_assert(std::size(op_names) == std::variant_size_v<Op>);

void for_each_matrix(const op::MatMul& op, auto visit) {
    for (const op::MatMul::Product& product : op.products) {
        if (product.gate) visit(*product.gate.weight);
        visit(*product.linear.weight);
    }
}

// "ffn_up" for "blk.3.ffn_up.weight".
std::string_view without_layer(std::string_view name) {
    if (name.ends_with(".weight")) name.remove_suffix(7);
    const size_t layer = name.find("blk.");
    return layer == name.npos ? name : name.substr(name.find('.', layer + 4) + 1);
}

// A product goes by its matrices and their types.
std::string name_of(const Op& op) {
    const auto* const matmul = std::get_if<op::MatMul>(&op);
    if (!matmul) return std::string(op_names[op.index()]);
    std::string names, types;
    for_each_matrix(*matmul, [&](const Weight& weight) {
        names += concat(names.empty() ? "" : "+", without_layer(weight.name));
        if (const auto type = concat(' ', info(weight.type).name); !types.ends_with(type)) types += type;
    });
    return names + types;
}

struct CostOfCall {
    const MemoryLayout& memory;
    const MicroBatch& batch;
    int n_rows, n_matrices;

    Cost operator()(const op::MatMul& op) const {
        Cost cost;
        for_each_matrix(op, [&](const Weight& weight) {
            cost.bytes += 1.0 * weight.row_bytes() * weight.rows * n_matrices;
            cost.multiply_adds += 1.0 * weight.columns * weight.rows * n_rows * op.choices();
            cost.integer |= info(weight.type).block_size > 1;
        });
        return cost;
    }

    Cost operator()(const op::Attention& op) const {
        const KvShape& shape = memory.caches[op.cache];
        const double per_slot = 1.0 * op.queries.width / shape.key_size * (shape.key_size + shape.value_size);
        Cost cost;
        for (const Run& run : batch.runs) {
            const double slots = run.visible(shape, run.n_rows - 1).end - run.visible(shape, 0).begin;
            cost.bytes += slots * shape.n_heads * (shape.key_bytes() + shape.value_bytes());
            for (int i = 0; i < run.n_rows; ++i) {
                cost.multiply_adds += per_slot * (run.visible(shape, i).end - run.visible(shape, i).begin);
            }
        }
        return cost;
    }

    Cost operator()(const auto& op) const {
        if constexpr (requires { op.heads.state_floats(); }) {
            const double floats = op.heads.state_floats();
            return {floats * sizeof(float) * batch.runs.size(), floats * op.passes * n_rows};
        }
        return {};
    }
};

} // namespace

void Profile::add(const Op& op, const MemoryLayout& memory, const MicroBatch& batch, int n_rows, int n_matrices,
                  double seconds) {
    const auto [found, is_new] = indices_.try_emplace(name_of(op), entries_.size());
    if (is_new) entries_.push_back({found->first});
    const Cost cost = std::visit(CostOfCall{memory, batch, n_rows, n_matrices}, op);
    Entry& entry = entries_[found->second];
    ++entry.calls;
    entry.seconds += seconds;
    entry.cost = {entry.cost.bytes + cost.bytes, entry.cost.multiply_adds + cost.multiply_adds, cost.integer};
}

} // namespace llama
