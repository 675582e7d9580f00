#pragma once

#include "gguf/metadata.h"
#include "text/tokenizer.h"
#include "text/trie.h"
#include "text/word_cuts.h"

namespace llama::text {

// BERT's scheme: text is cut at white space and around punctuation, and each word takes the longest token that fits
// until it is used up. A word that cannot be, or that is too long, is the unknown token.
class WordPiece final : public Tokenizer {
public:
    WordPiece(const gguf::Metadata& metadata, const TokenTable& table, Token unknown);

    void encode(std::string_view text, bool starts_prompt, Encoding& out) const override;
    void decode(std::string_view stored, std::string& out) const override;
    Token newline() const override { return no_token; }
    bool adds_space_prefix() const override { return true; }

private:
    void encode_words(std::string_view text, Encoding& out) const;
    bool encode_word(std::string_view word, Encoding& out) const;

    Token unknown_;
    int64_t max_word_length_; // in characters
    Trie beginnings_, continuations_;
    WordCuts cuts_;
};

} // namespace llama::text
