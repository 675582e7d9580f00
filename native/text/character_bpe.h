#pragma once

#include <optional>

#include "text/merge_table.h"
#include "text/sentencepiece.h"

namespace llama::text {

// SentencePiece's BPE: text starts as its characters, and neighbours are joined. The first pair in `merges` goes first,
// or with no such list the pair that makes the token with the best score.
class CharacterBpe final : public SentencePiece {
public:
    CharacterBpe(const gguf::Metadata& metadata, const TokenTable& table, Options options,
                 std::optional<MergeTable> merges = std::nullopt)
        : SentencePiece(metadata, table, options), merges_(std::move(merges)) {}

private:
    void encode_spelling(std::string_view word, Encoding& out) const override;

    std::optional<MergeTable> merges_;
};

} // namespace llama::text
