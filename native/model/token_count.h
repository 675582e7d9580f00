#pragma once

#include "gguf/metadata.h"

namespace llama {

// For sizing a model whose vocabulary is not loaded. 0 if the metadata lists none.
inline int count_tokens(const gguf::Metadata& metadata) {
    const std::vector<std::string>* const tokens = metadata.texts("tokenizer.ggml.tokens");
    return tokens ? static_cast<int>(tokens->size()) : 0;
}

} // namespace llama
