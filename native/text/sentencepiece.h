#pragma once

#include <array>
#include <bitset>

#include "gguf/metadata.h"
#include "text/tokenizer.h"

namespace llama::text {

// SentencePiece's BPE: text starts as its characters, and the neighbours that make the token with the best score
// are joined first. A character that is left with no token falls back to its bytes.
class SentencePiece final : public Tokenizer {
public:
    SentencePiece(const gguf::Metadata& metadata, const TokenTable& table, Token unknown);

    void encode(std::string_view text, bool starts_prompt, Encoding& out) const override;
    void decode(std::string_view stored, std::string& out) const override;
    Token newline() const override;
    bool adds_space_prefix() const override { return prefix_ != Prefix::never; }

private:
    // Which stretches of text get a space in front, so that their first word looks like any other.
    enum class Prefix { never, every, every_unspaced, first_unspaced };

    static Prefix read_prefix(const gguf::Metadata& metadata);
    size_t word_end(std::string_view text, size_t begin) const;
    void encode_word(std::string_view word, bool add_space, Encoding& out) const;
    bool add_bytes(std::string_view character, Encoding& out) const;

    const TokenTable& table_;
    Token unknown_;
    Prefix prefix_;
    std::array<Token, 256> byte_tokens_;
    std::bitset<256> joins_space_; // the bytes that come before a space within some token
};

} // namespace llama::text
