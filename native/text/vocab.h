#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gguf/metadata.h"
#include "text/markers.h"
#include "text/special_tokens.h"
#include "text/token_table.h"
#include "text/tokenizer.h"

namespace llama {

// The values are those of llama_vocab_type.
enum class VocabType { none, sentencepiece, byte_bpe };

// A model's tokens, and the tokenizer that goes with them. Immutable, so threads may share it. A call that takes a
// token throws Status::invalid_argument if it is out of range, or if the type is `none`, which has only a size.
class Vocab {
public:
    // The metadata must outlive the vocabulary.
    explicit Vocab(const gguf::Metadata& metadata);
    Vocab(const Vocab&) = delete;
    Vocab& operator=(const Vocab&) = delete;

    VocabType type() const { return type_; }
    int32_t size() const { return size_; }
    const text::SpecialTokens& special() const { return special_; }
    Token newline() const { return tokenizer_ ? tokenizer_->newline() : no_token; }

    const std::string& stored_text(Token token) const { return table_.text(checked(token)); }
    float score(Token token) const { return table_.score(checked(token)); }
    const text::TokenTraits& traits(Token token) const { return table_.traits(checked(token)); }
    // The bytes that a token stands for. A reserved token has none, unless `special` asks for its name.
    std::string_view piece(Token token, bool special) const;

    // Control tokens' names are read as those tokens, except where they overlap one of the `plain` spans.
    std::vector<Token> tokenize(std::string_view text, std::span<const text::Span> plain, bool add_special) const;
    std::string detokenize(std::span<const Token> tokens, bool remove_special, bool unparse_special) const;

private:
    void load_sentencepiece(const gguf::Metadata& metadata);
    void load_byte_bpe(const gguf::Metadata& metadata);
    void decode_pieces();
    const text::Tokenizer& tokenizer() const;
    Token checked(Token token) const;

    VocabType type_ = VocabType::none;
    int32_t size_ = 0;
    text::TokenTable table_;
    text::SpecialTokens special_;
    text::Markers markers_;
    std::unique_ptr<const text::Tokenizer> tokenizer_;
    std::string pieces_;               // every token's bytes, end to end
    std::vector<size_t> piece_starts_; // and one more for the end
};

} // namespace llama
