#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gguf/metadata.h"
#include "text/hash.h"

namespace llama {

using Token = int32_t;
constexpr Token no_token = -1;

// The values are those of tokenizer.ggml.token_type.
enum class TokenKind : uint8_t { undefined, normal, unknown, control, user_defined, unused, byte };

namespace text {

// How SentencePiece's tokens store a space, and what marks the start of a word in WordPiece's.
constexpr std::string_view stored_space = "\xE2\x96\x81"; // U+2581

struct TokenTraits {
    TokenKind kind = TokenKind::normal;
    bool ends_generation = false;
    bool strips_left = false;  // Its name takes the white space before it along,
    bool strips_right = false; // or that after it.
    bool normalized = false;   // Its name is looked for after normalizing.

    // Only a prompt's author may write it, never a user's text.
    bool is_reserved() const { return kind == TokenKind::control || kind == TokenKind::unknown; }
    // It is found by its name, before the text around it is cut up.
    bool is_marker() const { return is_reserved() || kind == TokenKind::user_defined; }
};

// A file's tokens, by id and by text. It borrows the texts from the metadata.
class TokenTable {
public:
    TokenTable() = default;
    explicit TokenTable(const gguf::Metadata& metadata);

    int32_t size() const { return static_cast<int32_t>(texts_.size()); }
    const std::string& text(Token token) const { return texts_[token]; }
    float score(Token token) const { return scores_.empty() ? 0.0f : scores_[token]; }
    const TokenTraits& traits(Token token) const { return traits_[token]; }
    TokenTraits& traits(Token token) { return traits_[token]; }

    // The first token that is stored as this text, or no_token.
    Token find(std::string_view text) const { return slots_[slot_of(text, hash_(text))].token; }
    // Likewise, among those that ordinary text may become.
    Token find_ordinary(std::string_view text) const {
        const Token token = find(text);
        return token != no_token && is_ordinary(token) ? token : no_token;
    }
    bool is_ordinary(Token token) const {
        return traits_[token].kind == TokenKind::normal || traits_[token].kind == TokenKind::user_defined;
    }

private:
    struct Slot {
        Token token = no_token;
        uint32_t tag = 0; // more of the hash, which saves reading most texts that do not match
    };

    // The slot that holds a text, or the empty one where it belongs.
    size_t slot_of(std::string_view text, uint64_t hash) const {
        for (size_t at = hash;; ++at) {
            const Slot& slot = slots_[at &= slots_.size() - 1];
            if (slot.token == no_token || (slot.tag == hash >> 32 && texts_[slot.token] == text)) return at;
        }
    }

    std::span<const std::string> texts_;
    std::vector<float> scores_;
    std::vector<TokenTraits> traits_;
    std::vector<Slot> slots_ = std::vector<Slot>(1);
    Hash hash_;
};

// The byte that a name such as "<0x0A>" stands for.
std::optional<uint8_t> named_byte(std::string_view name);

} // namespace text
} // namespace llama
