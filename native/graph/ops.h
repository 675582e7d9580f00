// The operations of a graph. Each is coarse enough to be one stage of a backend, and backends/reference states what
// each computes. An op lists the values() that it touches and the vectors() that it reads as floats. One that looks
// beyond a row's own values says `needs_all_tokens`.
#pragma once

#include <variant>

#include "graph/ops/attention.h"
#include "graph/ops/experts.h"
#include "graph/ops/products.h"
#include "graph/ops/recurrent.h"
#include "graph/ops/retrieval.h"
#include "graph/ops/rows.h"

namespace llama {

using Op = std::variant<op::Input, op::Lookup, op::Norm, op::Elementwise, op::Arrange, op::KeepOutputs, op::Emit,
                        op::MatMul, op::Route, op::MixExperts, op::RopeAngles, op::RopeStore, op::Attention,
                        op::Convolve, op::DeltaRule, op::SelectiveScan, op::Wkv6, op::Wkv7, op::NgramLookup,
                        op::Affinity, op::ChooseBlocks, op::Send, op::Receive>;

inline std::vector<Value> values_of(const Op& op) {
    return std::visit([](const auto& specific) { return specific.values(); }, op);
}

} // namespace llama
