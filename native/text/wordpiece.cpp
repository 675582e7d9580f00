#include "text/wordpiece.h"

#include "base/error.h"
#include "text/unicode.h"

namespace llama::text {
namespace {

// By itself, the sign is a continuation like any other character.
bool begins_word(std::string_view stored) {
    return stored.size() > stored_space.size() && stored.starts_with(stored_space);
}

} // namespace

WordPiece::WordPiece(const gguf::Metadata& metadata, const TokenTable& table, Token unknown)
    : unknown_(unknown), max_word_length_(metadata.integer("tokenizer.llama_engine.max_word_length").value_or(100)) {
    if (unknown == no_token) fail(Status::bad_format, "the WordPiece vocabulary has no unknown token");
    std::vector<Trie::Entry> beginnings, continuations;
    for (Token token = 0; token < table.size(); ++token) {
        const std::string_view stored = table.text(token);
        if (begins_word(stored) && table.is_ordinary(token)) {
            beginnings.push_back({stored.substr(stored_space.size()), token});
        } else if (table.traits(token).kind == TokenKind::normal) {
            continuations.push_back({stored, token});
        }
    }
    beginnings_ = Trie(std::move(beginnings));
    continuations_ = Trie(std::move(continuations));
}

void WordPiece::encode(std::string_view text, bool, Encoding& out) const {
    // Plain spaces are the quickest to find, and what lies between two is seldom new.
    out.add_words(
        text, [&](auto visit) { cuts_.for_each_word(text, visit); },
        [&](std::string_view words) { encode_words(words, out); });
}

void WordPiece::encode_words(std::string_view text, Encoding& out) const {
    for (size_t at = 0; (at = skip(text, at, space)) < text.size();) {
        int64_t length = 0;
        size_t end =
            skip_while(text, at, [&length](Char c) { return !c.is(space) && !is_any_punctuation(c) && ++length; });
        if (end == at) end += char_at(text, at).size;

        const size_t n_before = out.tokens.size();
        if (length > max_word_length_ || !encode_word(text.substr(at, end - at), out)) {
            out.tokens.resize(n_before);
            out.tokens.push_back(unknown_);
        }
        at = end;
    }
}

bool WordPiece::encode_word(std::string_view word, Encoding& out) const {
    for (const Trie* pieces = &beginnings_; !word.empty(); pieces = &continuations_) {
        const auto [token, size] = pieces->longest_prefix(word);
        if (token == no_token) return false;
        out.tokens.push_back(token);
        word.remove_prefix(size);
    }
    return true;
}

void WordPiece::decode(std::string_view stored, std::string& out) const {
    if (begins_word(stored)) {
        out += ' ';
        stored.remove_prefix(stored_space.size());
    }
    out += stored;
}

} // namespace llama::text
