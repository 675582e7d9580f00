#pragma once

#include "gguf/metadata.h"
#include "text/token_table.h"

namespace llama::text {

// The tokens that play a role. Each is no_token where the vocabulary has none.
struct SpecialTokens {
    Token bos = no_token;
    Token eos = no_token;
    Token eot = no_token; // ends a turn
    Token sep = no_token;
    Token pad = no_token;
    Token unknown = no_token;
    bool add_bos = false;
    bool add_eos = false;
};

// Reads them, with `defaults` for what the file leaves out, and notes in the table which tokens end generation
// and which strip white space.
SpecialTokens read_special_tokens(const gguf::Metadata& metadata, const SpecialTokens& defaults, TokenTable& table);

} // namespace llama::text
