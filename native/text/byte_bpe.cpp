#include "text/byte_bpe.h"

#include <functional>

namespace llama::text {
namespace {

// Tokens are stored with one visible character for each byte: its Latin-1 self if that is visible, or else the
// next one free from U+0100 on.
struct Alphabet {
    static constexpr int16_t no_byte = -1;

    std::array<uint16_t, 256> code_of{};
    std::array<int16_t, 0x180> byte_of{};

    constexpr Alphabet() {
        byte_of.fill(no_byte);
        uint16_t spare = 0x100;
        for (int16_t byte = 0; byte < 256; ++byte) {
            const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
            code_of[byte] = visible ? byte : spare++;
            byte_of[code_of[byte]] = byte;
        }
    }
};

constexpr Alphabet alphabet;

void spell(uint8_t byte, std::string& out) {
    const uint16_t code = alphabet.code_of[byte];
    if (code >= 0x80) out += static_cast<char>(0xC0 | code >> 6);
    out += static_cast<char>(code >= 0x80 ? 0x80 | (code & 0x3F) : code);
}

} // namespace

ByteBpe::ByteBpe(const gguf::Metadata& metadata, const TokenTable& table, const PreTokenizer& pretokenizer,
                 bool whole_words)
    : table_(table), pretokenizer_(pretokenizer), whole_words_(whole_words), merges_(metadata, table) {
    for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
        std::string stored;
        spell(static_cast<uint8_t>(byte), stored);
        byte_tokens_[byte] = table.find(stored);
    }
}

void ByteBpe::encode(std::string_view text, bool, Encoding& out) const {
    out.add_words(
        text, [&](auto visit) { pretokenizer_.for_each_word(text, visit); },
        [&](std::string_view word) { encode_word(word, out); });
}

void ByteBpe::encode_word(std::string_view word, Encoding& out) const {
    if (whole_words_) {
        out.spelling.clear();
        for (const uint8_t byte : word) spell(byte, out.spelling);
        if (const Token token = table_.find_ordinary(out.spelling); token != no_token)
            return out.tokens.push_back(token);
    }

    out.merger.clear();
    for (const uint8_t byte : word) {
        // A byte with no token is left out, as it was from the text that the model was trained on.
        if (byte_tokens_[byte] != no_token) out.merger.add_symbol(byte_tokens_[byte]);
    }
    out.merger.merge(std::cref(merges_));
    out.merger.for_each_part([&out](Token token, uint32_t, uint32_t) { out.tokens.push_back(token); });
}

void ByteBpe::decode(std::string_view stored, std::string& out) const {
    const size_t start = out.size();
    for (size_t at = 0; at < stored.size(); ++at) {
        size_t code = static_cast<uint8_t>(stored[at]);
        if (code >= 0x80) {
            const bool two_bytes = code >= 0xC2 && at + 1 < stored.size() && (stored[at + 1] & 0xC0) == 0x80;
            code = two_bytes ? (code & 0x3F) << 6 | (stored[++at] & 0x3F) : alphabet.byte_of.size();
        }
        if (code >= alphabet.byte_of.size() || alphabet.byte_of[code] == Alphabet::no_byte) {
            // It was added to the vocabulary as plain text.
            out.replace(start, std::string::npos, stored);
            return;
        }
        out += static_cast<char>(alphabet.byte_of[code]);
    }
}

} // namespace llama::text
