#pragma once

#include <cstdint>

#include "gguf/metadata.h"

namespace llama {

using Token = int32_t;

// A model's tokens, and the tokenizer that goes with them. Immutable, so threads may share it.
class Vocab {
public:
    // The metadata must outlive the vocabulary.
    explicit Vocab(const gguf::Metadata& metadata);

    int32_t size() const;
};

} // namespace llama
