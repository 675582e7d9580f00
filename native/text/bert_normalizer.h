#pragma once

#include <string>
#include <string_view>

#include "gguf/metadata.h"
#include "text/token_table.h"

namespace llama::text {

// Drops invisible characters and invalid bytes, turns white space into plain spaces, and as the file says sets Chinese
// characters apart, strips accents and lowers the case.
class BertNormalizer {
public:
    BertNormalizer(const gguf::Metadata& metadata, const TokenTable& table);

    std::string_view operator()(std::string_view text, std::string& buffer) const;

private:
    void append_unusual(std::string_view run, std::u32string& codes, std::string& out) const;

    bool lowercase_, strip_accents_, split_chinese_;
};

} // namespace llama::text
