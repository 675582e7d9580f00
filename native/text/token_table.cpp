#include "text/token_table.h"

#include <charconv>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace llama::text {
namespace {

void check_length(std::string_view key, size_t length, size_t n_tokens) {
    if (length != n_tokens) fail(Status::bad_format, key, " has ", length, " entries for ", n_tokens, " tokens");
}

std::span<const std::string> read_texts(const gguf::Metadata& metadata) {
    constexpr std::string_view key = "tokenizer.ggml.tokens";
    const auto* texts = metadata.texts(key);
    if (!texts || texts->empty()) fail(Status::bad_format, key, " is missing or empty");
    if (texts->size() > size_t{std::numeric_limits<Token>::max()}) fail(Status::bad_format, key, " is too long");
    return *texts;
}

std::vector<float> read_scores(const gguf::Metadata& metadata, size_t n_tokens) {
    constexpr std::string_view key = "tokenizer.ggml.scores";
    auto scores = metadata.reals(key);
    if (!scores) return {};
    check_length(key, scores->size(), n_tokens);
    for (size_t i = 0; i < n_tokens; ++i) {
        if (std::isnan((*scores)[i])) fail(Status::bad_format, key, " is not a number for token ", i);
    }
    return std::move(*scores);
}

std::vector<TokenTraits> read_kinds(const gguf::Metadata& metadata, size_t n_tokens) {
    constexpr std::string_view key = "tokenizer.ggml.token_type";
    std::vector<TokenTraits> traits(n_tokens);
    const auto kinds = metadata.integers(key);
    if (!kinds) return traits;
    check_length(key, kinds->size(), n_tokens);
    for (size_t i = 0; i < n_tokens; ++i) {
        const int64_t kind = (*kinds)[i];
        if (kind < 0 || kind > static_cast<int64_t>(TokenKind::byte)) {
            fail(Status::bad_format, key, " gives token ", i, " the unknown type ", kind);
        }
        traits[i].kind = static_cast<TokenKind>(kind);
    }
    return traits;
}

} // namespace

TokenTable::TokenTable(const gguf::Metadata& metadata)
    : texts_(read_texts(metadata)), scores_(read_scores(metadata, texts_.size())),
      traits_(read_kinds(metadata, texts_.size())), slots_(slots_for(texts_.size())) {
    for (Token token = 0; token < size(); ++token) {
        const uint64_t hash = hash_(texts_[token]);
        Slot& slot = slots_[slot_of(texts_[token], hash)];
        if (slot.token == no_token) slot = {token, static_cast<uint32_t>(hash >> 32)};
    }
}

std::optional<uint8_t> named_byte(std::string_view name) {
    if (name.size() != 6 || !name.starts_with("<0x") || !name.ends_with('>')) return std::nullopt;
    uint8_t byte = 0;
    if (std::from_chars(&name[3], &name[5], byte, 16).ptr != &name[5]) return std::nullopt;
    return byte;
}

} // namespace llama::text
