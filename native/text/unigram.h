#pragma once

#include "text/sentencepiece.h"
#include "text/trie.h"

namespace llama::text {

// SentencePiece's language model: of all the ways to cut a text, the one whose tokens' scores have the greatest sum.
class Unigram final : public SentencePiece {
public:
    Unigram(const gguf::Metadata& metadata, const TokenTable& table, Options options);

private:
    void encode_spelling(std::string_view word, Encoding& out) const override;

    Trie tokens_;
    double unknown_score_;
};

} // namespace llama::text
