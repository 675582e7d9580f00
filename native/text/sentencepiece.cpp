#include "text/sentencepiece.h"

#include <algorithm>

#include "base/error.h"

namespace llama::text {
namespace {} // namespace

SentencePiece::SentencePiece(const gguf::Metadata& metadata, const TokenTable& table, Options options)
    : table_(table), unknown_(options.unknown), prefix_(read_prefix(metadata, options.add_space_prefix)) {
    byte_tokens_.fill(no_token);
    for (Token token = 0; token < table.size(); ++token) {
        const std::string_view stored = table.text(token);
        if (const auto byte = named_byte(stored)) {
            byte_tokens_[*byte] = token;
        } else if (table.traits(token).kind == TokenKind::byte) {
            fail(Status::bad_format, "token ", token, " is marked as a byte, but reads ", quote(stored));
        }
        if (!table.is_ordinary(token)) continue;
        for (size_t at = stored.find(stored_space, 1); at != stored.npos; at = stored.find(stored_space, at + 1)) {
            cuts_.forbid_after(stored[at - 1]);
            if (stored.substr(0, at).ends_with(stored_space)) cuts_.forbid_after(' ');
        }
    }
    // A space with no token may be part of a run of unknown characters, which is one token.
    if (table.find_ordinary(stored_space) == no_token) cuts_.forbid_all();
}

SentencePiece::Prefix SentencePiece::read_prefix(const gguf::Metadata& metadata, bool usually_added) {
    if (!metadata.flag("tokenizer.ggml.add_space_prefix").value_or(usually_added)) return Prefix::never;
    constexpr std::string_view key = "tokenizer.llama_engine.prepend_scheme";
    const std::string* scheme = metadata.text(key);
    if (!scheme) return Prefix::every;
    if (*scheme == "always") return Prefix::every_unspaced;
    if (*scheme == "first") return Prefix::first_unspaced;
    fail(Status::unsupported, key, " ", quote(*scheme), " is not supported");
}

void SentencePiece::encode(std::string_view text, bool starts_prompt, Encoding& out) const {
    const bool unspaced = !text.starts_with(' ') && !text.starts_with(stored_space);
    const bool add_space = prefix_ == Prefix::every || (prefix_ == Prefix::every_unspaced && unspaced) ||
                           (prefix_ == Prefix::first_unspaced && unspaced && starts_prompt);
    const auto cut = [&](auto visit) {
        cuts_.for_each_word(text, [&](std::string_view word) {
            add_space&& word.data() == text.data() ? encode_word(word, true, out) : visit(word);
        });
    };
    out.add_words(text, cut, [&](std::string_view word) { encode_word(word, false, out); });
}

void SentencePiece::encode_word(std::string_view word, bool add_space, Encoding& out) const {
    out.spelling = add_space ? stored_space : "";
    for (size_t at; (at = word.find(' ')) != word.npos; word.remove_prefix(at + 1)) {
        out.spelling.append(word, 0, at) += stored_space;
    }
    encode_spelling(out.spelling += word, out);
}

void SentencePiece::add_part(Token token, std::string_view spelling, bool& after_unknown, Encoding& out) const {
    const auto lacks_token = [this](uint8_t byte) { return byte_tokens_[byte] == no_token; };
    const bool unknown = token == no_token && std::ranges::any_of(spelling, lacks_token);
    if (token != no_token) {
        out.tokens.push_back(token);
    } else if (!unknown) {
        for (const uint8_t byte : spelling) out.tokens.push_back(byte_tokens_[byte]);
    } else if (!after_unknown && unknown_ != no_token) {
        out.tokens.push_back(unknown_);
    }
    after_unknown = unknown;
}

void SentencePiece::decode(std::string_view stored, std::string& out) const {
    if (const auto byte = named_byte(stored)) return out.push_back(static_cast<char>(*byte));
    for (size_t at; (at = stored.find(stored_space)) != stored.npos; stored.remove_prefix(at + stored_space.size())) {
        out.append(stored, 0, at) += ' ';
    }
    out += stored;
}

Token SentencePiece::newline() const {
    const Token token = table_.find_ordinary("\n");
    return token != no_token ? token : byte_tokens_['\n'];
}

} // namespace llama::text
