#pragma once

#include "text/tokenizer.h"
#include "text/trie.h"
#include "text/word_cuts.h"

namespace llama::text {

// RWKV's "world" scheme: always the longest token that the rest of the text starts with. Tokens are any bytes, stored
// with the escapes of a Python literal.
class LongestMatch final : public Tokenizer {
public:
    LongestMatch(const TokenTable& table, Token unknown);

    void encode(std::string_view text, bool starts_prompt, Encoding& out) const override;
    void decode(std::string_view stored, std::string& out) const override;
    Token newline() const override { return tokens_.longest_prefix("\n").token; }
    bool adds_space_prefix() const override { return false; }

private:
    void encode_word(std::string_view word, Encoding& out) const;

    Token unknown_;
    Trie tokens_;
    WordCuts cuts_;
};

} // namespace llama::text
