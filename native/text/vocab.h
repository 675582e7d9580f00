#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gguf/metadata.h"
#include "text/markers.h"
#include "text/pair_template.h"
#include "text/scheme.h"
#include "text/token_table.h"

namespace llama {

struct TypedTokens {
    std::vector<Token> tokens;
    std::vector<int32_t> types; // one for each: its row in a BERT model's table of segments
};

// A model's tokens, and the tokenizer that goes with them. Immutable, so threads may share it. A call that takes a
// token throws Status::invalid_argument if it is out of range, or if the type is `none`, which has only a size.
class Vocab {
public:
    // The metadata must outlive the vocabulary.
    explicit Vocab(const gguf::Metadata& metadata);
    Vocab(const Vocab&) = delete;
    Vocab& operator=(const Vocab&) = delete;

    VocabType type() const { return scheme_.type; }
    int32_t size() const { return size_; }
    const text::SpecialTokens& special() const { return scheme_.special; }
    Token newline() const { return scheme_.tokenizer ? scheme_.tokenizer->newline() : no_token; }

    const std::string& stored_text(Token token) const { return table_.text(checked(token)); }
    float score(Token token) const { return table_.score(checked(token)); }
    const text::TokenTraits& traits(Token token) const { return table_.traits(checked(token)); }
    // The bytes that a token stands for. A reserved token has none, unless `special` asks for its name.
    std::string_view piece(Token token, bool special) const;

    // Control tokens' names are read as those tokens, except where they overlap one of the `plain` spans.
    std::vector<Token> tokenize(std::string_view text, std::span<const text::Span> plain, bool add_special) const;
    // Two texts as one input, within the special tokens that the model wants. Control tokens' names stay text.
    TypedTokens tokenize_pair(std::string_view first, std::string_view second) const;
    std::string detokenize(std::span<const Token> tokens, bool remove_special, bool unparse_special) const;

private:
    void index_markers();
    void decode_pieces();
    const text::Tokenizer& tokenizer() const;
    Token checked(Token token) const;

    int32_t size_ = 0;
    text::TokenTable table_;
    text::Scheme scheme_;
    text::Markers markers_, normalized_markers_; // found before and after normalizing
    std::vector<text::PairSlot> pair_template_;
    std::string pieces_;               // every token's bytes, end to end
    std::vector<size_t> piece_starts_; // and one more for the end
};

} // namespace llama
