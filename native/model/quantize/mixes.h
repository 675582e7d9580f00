// The named mixes: which type each gives to which tensor.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "model/roles.h"
#include "quant/type.h"

namespace llama {

// All that a mix may know of a tensor and its model.
struct TensorSite {
    QuantRole role = QuantRole::exact;
    int64_t columns = 0;
    int depth = 0;    // its rank among the layers that have a tensor of this role
    int n_layers = 0; // how many do
    bool is_expert_bank = false;
    int64_t n_experts = 0;
    int64_t heads_per_key = 1;
    bool calibrated = false; // there is an importance matrix
    bool drafts = false;     // it is in a multi-token head, which no importance matrix measures
};

struct Mix {
    struct Rule {
        uint32_t roles = 0; // a bit for each QuantRole
        Type type = Type::f32;
        bool (*applies)(const TensorSite&) = nullptr; // null: always
    };

    uint32_t file_type; // general.file_type, which is also the llama_ftype
    const char* name;
    Type base;
    Type output;
    std::array<Rule, 8> rules{}; // the first that fits wins

    // `pure` takes the base in place of the rules and the output's type.
    Type type_for(const TensorSite& tensor, bool pure = false) const;
    bool needs_importance() const;
};

const Mix& mix_for(uint32_t file_type);
const Mix* find_mix(uint32_t file_type); // Null if there is none.
// The mixes that suit any model, one for each size.
std::vector<const Mix*> mixes_by_size();

// Whether a model is useless with matrices of this type that were made without an importance matrix.
bool needs_importance(Type type);

// The type itself if its blocks divide a row, or else the nearest that is no coarser and whose blocks do.
Type fitting_type(Type wanted, int64_t columns);

} // namespace llama
