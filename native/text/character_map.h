#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gguf/metadata.h"

namespace llama::text {

// SentencePiece's compiled table of replacements, usually NFKC and a little more, applied as `tokenizers` applies it.
class CharacterMap {
public:
    static constexpr std::string_view key = "tokenizer.ggml.precompiled_charsmap";

    // The metadata must outlive it.
    explicit CharacterMap(const gguf::Metadata& metadata);

    std::string_view operator()(std::string_view text, std::string& buffer) const;

private:
    // The replacement for the shortest start of the text that has one.
    std::optional<std::string_view> find(std::string_view text) const;

    std::vector<uint32_t> units_;   // a trie in the double-array format of Darts-clone
    std::string_view replacements_; // each ends with a NUL
    bool keeps_ascii_ = true;       // its visible characters and the space
};

} // namespace llama::text
