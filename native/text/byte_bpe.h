#pragma once

#include <array>
#include <vector>

#include "gguf/metadata.h"
#include "text/pretokenizer.h"
#include "text/tokenizer.h"

namespace llama::text {

// GPT-2's scheme: each word starts as its bytes, which a ranked list of merges joins.
class ByteBpe final : public Tokenizer {
public:
    ByteBpe(const gguf::Metadata& metadata, const TokenTable& table, const PreTokenizer& pretokenizer);

    void encode(std::string_view text, bool starts_prompt, Encoding& out) const override;
    void decode(std::string_view stored, std::string& out) const override;
    Token newline() const override { return byte_tokens_['\n']; }
    bool adds_space_prefix() const override { return false; }

private:
    struct Slot {
        Token left = no_token, right = no_token, merged = no_token;
        uint32_t rank = 0;
    };

    void read_merges(const gguf::Metadata& metadata);
    // The slot that holds a pair, or the empty one where it belongs.
    size_t slot_of(Token left, Token right) const;
    void encode_word(std::string_view word, Encoding& out) const;

    const TokenTable& table_;
    const PreTokenizer& pretokenizer_;
    std::array<Token, 256> byte_tokens_;
    std::vector<Slot> merges_;
    Hash hash_;
};

} // namespace llama::text
