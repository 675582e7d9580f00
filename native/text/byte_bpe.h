#pragma once

#include <array>

#include "gguf/metadata.h"
#include "text/merge_table.h"
#include "text/pretokenizer.h"
#include "text/tokenizer.h"

namespace llama::text {

// GPT-2's scheme: each word starts as its bytes, which a ranked list of merges joins.
class ByteBpe final : public Tokenizer {
public:
    // With `whole_words`, a word that is a token is taken as it is, whatever the merges would make of it.
    ByteBpe(const gguf::Metadata& metadata, const TokenTable& table, const PreTokenizer& pretokenizer,
            bool whole_words);

    void encode(std::string_view text, bool starts_prompt, Encoding& out) const override;
    void decode(std::string_view stored, std::string& out) const override;
    Token newline() const override { return byte_tokens_['\n']; }
    bool adds_space_prefix() const override { return false; }

private:
    void encode_word(std::string_view word, Encoding& out) const;

    const TokenTable& table_;
    const PreTokenizer& pretokenizer_;
    bool whole_words_;
    MergeTable merges_;
    std::array<Token, 256> byte_tokens_;
};

} // namespace llama::text
