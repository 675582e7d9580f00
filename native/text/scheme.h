#pragma once

#include <memory>
#include <string_view>

#include "gguf/metadata.h"
#include "text/normalizer.h"
#include "text/special_tokens.h"
#include "text/token_table.h"
#include "text/tokenizer.h"

namespace llama {

// The values are those of llama_vocab_type.
enum class VocabType { none, sentencepiece, bpe, wordpiece, unigram, longest_match };

namespace text {

// All that follows from tokenizer.ggml.model, with each family's habits for what its published files leave unsaid.
struct Scheme {
    // It notes what it learns of the tokens in their table, which must outlive the scheme.
    using Loader = Scheme (*)(const gguf::Metadata& metadata, TokenTable& table);

    // Throws Status::unsupported for an unknown name.
    static Loader loader_of(std::string_view model);

    VocabType type = VocabType::none;
    SpecialTokens special;
    Normalizer normalizer;
    std::unique_ptr<const Tokenizer> tokenizer;
};

} // namespace text
} // namespace llama
