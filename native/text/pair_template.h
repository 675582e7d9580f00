#pragma once

#include <cstdint>
#include <vector>

#include "gguf/metadata.h"
#include "text/special_tokens.h"

namespace llama::text {

// One place in the input that two texts make together.
struct PairSlot {
    static constexpr Token first_text = -1, second_text = -2;

    Token token;
    int32_t type; // BERT's segment
};

// As the file spells it out, or else as its special tokens imply.
std::vector<PairSlot> read_pair_template(const gguf::Metadata& metadata, const SpecialTokens& special,
                                         int32_t n_tokens);

} // namespace llama::text
