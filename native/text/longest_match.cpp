#include "text/longest_match.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace llama::text {

LongestMatch::LongestMatch(const TokenTable& table, Token unknown) : unknown_(unknown) {
    std::vector<std::string> texts(table.size());
    std::vector<Trie::Entry> entries;
    for (Token token = 0; token < table.size(); ++token) {
        if (table.traits(token).kind != TokenKind::normal) continue;
        std::string& text = texts[token];
        decode(table.text(token), text);
        entries.push_back({text, token});
        for (size_t at = 1; at < text.size(); ++at) {
            if (text[at] == ' ') cuts_.forbid_after(text[at - 1]);
        }
    }
    tokens_ = Trie(std::move(entries));
}

void LongestMatch::encode(std::string_view text, bool, Encoding& out) const {
    out.add_words(
        text, [&](auto visit) { cuts_.for_each_word(text, visit); },
        [&](std::string_view word) { encode_word(word, out); });
}

void LongestMatch::encode_word(std::string_view word, Encoding& out) const {
    while (!word.empty()) {
        const auto [token, size] = tokens_.longest_prefix(word);
        if (token != no_token || unknown_ != no_token) out.tokens.push_back(token != no_token ? token : unknown_);
        word.remove_prefix(std::max<size_t>(size, 1));
    }
}

void LongestMatch::decode(std::string_view stored, std::string& out) const {
    for (size_t at = 0; at < stored.size(); ++at) {
        if (stored[at] != '\\' || at + 1 == stored.size()) {
            out += stored[at];
        } else if (const char kind = stored[++at]; kind != 'x') {
            out += kind == 'n' ? '\n' : kind == 'r' ? '\r' : kind == 't' ? '\t' : kind;
        } else {
            const std::string_view digits = stored.substr(at + 1, 2);
            uint8_t byte = 0;
            if (std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16).ptr - digits.data() != 2) {
                fail(Status::bad_format, "the token ", quote(stored), " has a broken escape");
            }
            out += static_cast<char>(byte);
            at += digits.size();
        }
    }
}

} // namespace llama::text
