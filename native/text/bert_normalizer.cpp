#include "text/bert_normalizer.h"

#include <algorithm>
#include <utility>

#include "text/find_byte.h"
#include "text/normal_forms.h"
#include "text/unicode.h"

namespace llama::text {
namespace {

constexpr std::pair<char32_t, char32_t> chinese_blocks[] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                                            {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                                            {0x2F800, 0x2FA1F}};

bool is_chinese(char32_t code) {
    return std::ranges::any_of(chinese_blocks, [=](auto block) { return code >= block.first && code <= block.second; });
}

// Most published files do not say whether they are cased.
bool has_capitals(const TokenTable& table) { return table.find_ordinary(std::string(stored_space) + 'A') != no_token; }

char lower_ascii(char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; }

} // namespace

BertNormalizer::BertNormalizer(const gguf::Metadata& metadata, const TokenTable& table)
    : lowercase_(metadata.flag("tokenizer.ggml.normalizer.lowercase").value_or(!has_capitals(table))),
      strip_accents_(metadata.flag("tokenizer.ggml.normalizer.strip_accents").value_or(lowercase_)),
      split_chinese_(metadata.flag("tokenizer.llama_engine.split_chinese").value_or(true)) {}

std::string_view BertNormalizer::operator()(std::string_view text, std::string& buffer) const {
    constexpr auto is_unusual = [](auto byte, auto...) { return (byte < ' ') | (byte > '~'); };
    std::u32string codes;
    buffer.reserve(text.size());
    for (size_t at = 0; at < text.size();) {
        const size_t begin = find_byte(text, at, is_unusual);
        buffer += text.substr(at, begin - at);
        at = skip_while(text, begin, [&](Char c) { return is_unusual(c.code); });
        append_unusual(text.substr(begin, at - begin), codes, buffer);
    }
    if (lowercase_) std::ranges::transform(buffer, buffer.begin(), lower_ascii);
    return buffer;
}

void BertNormalizer::append_unusual(std::string_view run, std::u32string& codes, std::string& out) const {
    codes.clear();
    for (size_t at = 0; at < run.size();) {
        const Char c = char_at(run, at);
        at += c.size;
        if (c.code == Char::invalid || traits_of(c.code).has(invisible)) continue;
        const bool apart = split_chinese_ && is_chinese(c.code);
        if (apart) codes += ' ';
        if (c.is(space)) {
            codes += ' ';
        } else if (strip_accents_) {
            append_decomposed(c.code, codes);
        } else {
            codes += c.code;
        }
        if (apart) codes += ' ';
    }
    if (strip_accents_) order_marks(codes);
    for (const char32_t code : codes) {
        if (strip_accents_ && traits_of(code).has(accent)) continue;
        lowercase_ ? append_lowercase(code, out) : append_utf8(code, out);
    }
}

} // namespace llama::text
