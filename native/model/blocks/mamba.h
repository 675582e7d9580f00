#pragma once

#include "model/blocks/recurrent.h"

namespace llama {

// Their tensors are model.layers.#.mamba.* in a checkpoint.
struct Mamba {
    static constexpr const Role* norm = &role::attention_norm;

    // Of the steps, keys and queries.
    enum class InnerNorms { none, plain, learned };
    InnerNorms inner_norms = InnerNorms::none;
    float inner_epsilon = 0; // 0: the model's

    Value apply(const Layer& layer, Value in, Onto onto) const;
};

struct Mamba2 {
    static constexpr const Role* norm = &role::attention_norm;

    Value apply(const Layer& layer, Value in, Onto onto) const;
};

// Each reads the settings mamba_d_conv, mamba_d_state, mamba_expand, mamba_conv_bias and mamba_proj_bias. The first
// also reads mamba_dt_rank, and the second mamba_n_heads and mamba_n_groups.
void write_mamba(Checkpoint& checkpoint);
void write_mamba2(Checkpoint& checkpoint);

} // namespace llama
