#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "gguf/metadata.h"
#include "text/token_table.h"

namespace llama::text {

// The steps that rewrite text before it is cut into tokens.
class Normalizer {
public:
    using Buffers = std::array<std::string, 2>;

    Normalizer() = default;
    // Takes the steps that the file names, or else the `usual` ones. Names have spaces between them.
    Normalizer(const gguf::Metadata& metadata, const TokenTable& table, std::string_view usual);

    // The result lies in the text or in one of the buffers.
    std::string_view apply(std::string_view text, Buffers& buffers) const;

private:
    // It returns a part of the text, or of the empty buffer that it is given to fill.
    using Step = std::function<std::string_view(std::string_view text, std::string& buffer)>;

    static Step step_named(std::string_view name, const gguf::Metadata& metadata, const TokenTable& table);

    std::vector<Step> steps_;
};

// Every file that this engine converts has it, and then leaves nothing about its tokenizer to be inferred.
constexpr std::string_view normalizer_key = "tokenizer.llama_engine.normalizer";

} // namespace llama::text
