#include "text/sentencepiece.h"

#include <algorithm>

#include "base/error.h"
#include "text/unicode.h"

namespace llama::text {
namespace {

constexpr std::string_view stored_space = "\xE2\x96\x81"; // U+2581
constexpr size_t npos = std::string_view::npos;

} // namespace

SentencePiece::SentencePiece(const gguf::Metadata& metadata, const TokenTable& table, Token unknown)
    : table_(table), unknown_(unknown), prefix_(read_prefix(metadata)) {
    byte_tokens_.fill(no_token);
    for (Token token = 0; token < table.size(); ++token) {
        const std::string_view stored = table.text(token);
        if (const auto byte = named_byte(stored)) {
            byte_tokens_[*byte] = token;
        } else if (table.traits(token).kind == TokenKind::byte) {
            fail(Status::bad_format, "token ", token, " is marked as a byte, but reads ", quote(stored));
        }
        if (!table.is_ordinary(token)) continue;
        for (size_t at = stored.find(stored_space, 1); at != npos; at = stored.find(stored_space, at + 1)) {
            joins_space_.set(static_cast<uint8_t>(stored[at - 1]));
        }
    }
    joins_space_[' '] = joins_space_[static_cast<uint8_t>(stored_space.back())];
    // A space with no token may be part of a run of unknown characters, which is one token.
    if (table.find_ordinary(stored_space) == no_token) joins_space_.set();
}

SentencePiece::Prefix SentencePiece::read_prefix(const gguf::Metadata& metadata) {
    if (!metadata.flag("tokenizer.ggml.add_space_prefix").value_or(true)) return Prefix::never;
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
    for (size_t at = 0; at < text.size();) {
        const std::string_view word = text.substr(at, word_end(text, at) - at);
        if (at == 0 && add_space) {
            encode_word(word, true, out);
        } else {
            out.add_word(word, [&] { encode_word(word, false, out); });
        }
        at += word.size();
    }
}

// The scheme itself has no words, but cutting where no token could reach across changes nothing and is far faster.
size_t SentencePiece::word_end(std::string_view text, size_t begin) const {
    size_t at = text.find(' ', begin + 1);
    while (at != npos && joins_space_[static_cast<uint8_t>(text[at - 1])]) at = text.find(' ', at + 1);
    return std::min(at, text.size());
}

void SentencePiece::encode_word(std::string_view word, bool add_space, Encoding& out) const {
    out.spelling.clear();
    out.offsets.assign(1, 0);
    out.merger.clear();
    const auto add_symbol = [&](std::string_view character) {
        out.spelling += character;
        out.offsets.push_back(out.spelling.size());
        out.merger.add_symbol(no_token);
    };
    if (add_space) add_symbol(stored_space);
    for (size_t at = 0, size = 0; at < word.size(); at += size) {
        size = char_at(word, at).size;
        add_symbol(word[at] == ' ' ? stored_space : word.substr(at, size));
    }

    const auto spelling = [&out](uint32_t begin, uint32_t end) {
        return std::string_view(out.spelling).substr(out.offsets[begin], out.offsets[end] - out.offsets[begin]);
    };
    out.merger.merge([&](PairMerger::Pair pair) {
        const Token token = table_.find_ordinary(spelling(pair.begin, pair.end));
        return PairMerger::Merge{token, token == no_token ? 0 : -table_.score(token)};
    });

    bool after_unknown = false;
    out.merger.for_each_part([&](Token token, uint32_t begin, uint32_t end) {
        if (token == no_token) token = table_.find_ordinary(spelling(begin, end));
        if (token != no_token) out.tokens.push_back(token);
        const bool unknown = token == no_token && !add_bytes(spelling(begin, end), out);
        if (unknown && !after_unknown && unknown_ != no_token) out.tokens.push_back(unknown_);
        after_unknown = unknown;
    });
}

// False, with nothing added, unless every byte has a token.
bool SentencePiece::add_bytes(std::string_view character, Encoding& out) const {
    if (std::ranges::any_of(character, [this](uint8_t byte) { return byte_tokens_[byte] == no_token; })) return false;
    for (const uint8_t byte : character) out.tokens.push_back(byte_tokens_[byte]);
    return true;
}

void SentencePiece::decode(std::string_view stored, std::string& out) const {
    if (const auto byte = named_byte(stored)) return out.push_back(static_cast<char>(*byte));
    for (size_t at; (at = stored.find(stored_space)) != npos; stored.remove_prefix(at + stored_space.size())) {
        out.append(stored, 0, at) += ' ';
    }
    out += stored;
}

Token SentencePiece::newline() const {
    const Token token = table_.find_ordinary("\n");
    return token != no_token ? token : byte_tokens_['\n'];
}

} // namespace llama::text
