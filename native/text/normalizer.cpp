#include "text/normalizer.h"

#include <algorithm>

#include "base/error.h"
#include "text/bert_normalizer.h"
#include "text/character_map.h"
#include "text/find_byte.h"
#include "text/normal_forms.h"
#include "text/rewrite.h"
#include "text/unicode.h"

namespace llama::text {
namespace {

constexpr size_t npos = std::string_view::npos;

bool may_change_in_nfc(Char c) {
    if (c.code < 0x80 || c.code == Char::invalid) return false;
    const CharTraits traits = traits_of(c.code);
    return traits.has(replaced_in_nfc | composes_back) || traits.combining_class != 0;
}

std::string_view nfc(std::string_view text, std::string& buffer) {
    constexpr auto is_doubtful = [](auto byte, auto next) { return (byte >= 0x80) | (next >= 0x80); };
    Rewrite rewrite(text, buffer);
    std::u32string codes;
    for (size_t at = 0; (at = find_byte(text, at, is_doubtful)) < text.size();) {
        const size_t begin = at;
        const Char first = char_at(text, begin);
        at = first.code == Char::invalid ? begin + 1 : skip_while(text, begin + first.size, may_change_in_nfc);
        if (at == begin + first.size && !may_change_in_nfc(first)) continue;

        codes.clear();
        for (size_t i = begin; i < at; i += char_at(text, i).size) append_decomposed(char_at(text, i).code, codes);
        order_marks(codes);
        compose(codes);
        std::string& out = rewrite.replace(begin, at);
        for (const char32_t code : codes) append_utf8(code, out);
    }
    return rewrite.finish();
}

// Leaves one of each run of U+0020.
std::string_view merge_spaces(std::string_view text, std::string& buffer) {
    constexpr auto is_doubled = [](auto byte, auto next) { return (byte == ' ') & (next == ' '); };
    Rewrite rewrite(text, buffer);
    for (size_t at = 0; (at = find_byte(text, at, is_doubled)) < text.size();) {
        const size_t begin = at + 1;
        at = std::min(text.find_first_not_of(' ', begin), text.size());
        rewrite.replace(begin, at);
    }
    return rewrite.finish();
}

// SentencePiece's remove_extra_whitespaces.
std::string_view trim_spaces(std::string_view text, std::string& buffer) {
    const size_t first = text.find_first_not_of(' ');
    return first == npos ? "" : merge_spaces(text.substr(first, text.find_last_not_of(' ') + 1 - first), buffer);
}

std::string_view strip_right(std::string_view text, std::string&) { return text.substr(0, trailing_space(text)); }

// Leaves the words between white space of any kind, with one space, plain or as stored, before each but the first.
std::string_view split_words(std::string_view text, std::string& buffer) {
    constexpr auto is_doubtful = [](auto byte, auto next) {
        return (byte < ' ') | (byte >= 0x80) | ((byte == ' ') & ((next <= ' ') | (next >= 0x80)));
    };
    text = text.substr(0, trailing_space(text));
    text.remove_prefix(skip(text, 0, space));
    Rewrite rewrite(text, buffer);
    for (size_t at = 0; (at = find_byte(text, at, is_doubtful)) < text.size();) {
        const size_t end = skip(text, at, space);
        if (end > at) rewrite.replace(at, end) += text.substr(end).starts_with(stored_space) ? "" : " ";
        at = end + char_at(text, end).size;
    }
    return rewrite.finish();
}

} // namespace

Normalizer::Normalizer(const gguf::Metadata& metadata, const TokenTable& table, std::string_view usual) {
    const std::string* stated = metadata.text(normalizer_key);
    std::vector<std::string_view> taken;
    for (std::string_view names = stated ? *stated : usual; !names.empty();) {
        const std::string_view name = names.substr(0, names.find(' '));
        names.remove_prefix(std::min(name.size() + 1, names.size()));
        if (std::ranges::count(taken, name)) fail(Status::bad_format, normalizer_key, " repeats ", quote(name));
        taken.push_back(name);
        steps_.push_back(step_named(name, metadata, table));
    }
}

Normalizer::Step Normalizer::step_named(std::string_view name, const gguf::Metadata& metadata,
                                        const TokenTable& table) {
    if (name == "bert") return BertNormalizer(metadata, table);
    if (name == "character_map") return CharacterMap(metadata);
    if (name == "merge_spaces") return merge_spaces;
    if (name == "nfc") return nfc;
    if (name == "split_words") return split_words;
    if (name == "strip_right") return strip_right;
    if (name == "trim_spaces") return trim_spaces;
    fail(Status::unsupported, "the normalizer ", quote(name), " is not supported");
}

std::string_view Normalizer::apply(std::string_view text, Buffers& buffers) const {
    size_t spare = 0;
    for (const Step& step : steps_) {
        buffers[spare].clear();
        text = step(text, buffers[spare]);
        if (!buffers[spare].empty()) spare = 1 - spare;
    }
    return text;
}

} // namespace llama::text
