#pragma once

#include <array>

#include "gguf/metadata.h"
#include "text/tokenizer.h"
#include "text/word_cuts.h"

namespace llama::text {

// What SentencePiece's schemes share. Tokens are text, with a sign for each space. A character that has no token falls
// back to its bytes, or else to the unknown token.
class SentencePiece : public Tokenizer {
public:
    struct Options {
        Token unknown;
        bool add_space_prefix; // unless the file says otherwise
    };

    void encode(std::string_view text, bool starts_prompt, Encoding& out) const final;
    void decode(std::string_view stored, std::string& out) const final;
    Token newline() const final;
    bool adds_space_prefix() const final { return prefix_ != Prefix::never; }

protected:
    SentencePiece(const gguf::Metadata& metadata, const TokenTable& table, Options options);

    // Appends the tokens of a word, which is spelled as tokens are.
    virtual void encode_spelling(std::string_view word, Encoding& out) const = 0;
    // Appends a part of a word. With no token it is one character, and a run of unknown ones is one token.
    void add_part(Token token, std::string_view spelling, bool& after_unknown, Encoding& out) const;

    const TokenTable& table_;

private:
    // Which stretches of text get a space in front, so that their first word looks like any other.
    enum class Prefix { never, every, every_unspaced, first_unspaced };

    static Prefix read_prefix(const gguf::Metadata& metadata, bool usually_added);
    void encode_word(std::string_view word, bool add_space, Encoding& out) const;

    Token unknown_;
    Prefix prefix_;
    std::array<Token, 256> byte_tokens_;
    WordCuts cuts_;
};

} // namespace llama::text
