#include "text/pretokenizer.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "text/patterns.h"

namespace llama::text {
namespace {

using namespace patterns;

template <Pattern Match>
[[gnu::flatten]] Span find(std::string_view text, size_t from) {
    for (size_t at = from; at < text.size(); at += char_at(text, at).size) {
        if (const size_t end = Match(text, at); end != at) return {at, end};
    }
    return {text.size(), text.size()};
}

// \s+$
Span find_trailing_space(std::string_view text, size_t from) {
    return {from + trailing_space(text.substr(from)), text.size()};
}

struct Range {
    char32_t first, last;
};

template <const auto& Ranges>
bool is_in(Char c) {
    const auto range = std::ranges::lower_bound(Ranges, c.code, {}, &Range::last);
    return range != std::end(Ranges) && range->first <= c.code;
}

// The character classes that DeepSeek's tokenizers spell out, in order.
constexpr Range deepseek_letters[] = {
    {0x41, 0x5A},       {0x61, 0x7A},       {0xB5, 0xB5},       {0xC0, 0xD6},       {0xD8, 0xF6},
    {0xF8, 0x1BA},      {0x1BC, 0x1BF},     {0x1C4, 0x293},     {0x295, 0x2AF},     {0x370, 0x373},
    {0x376, 0x376},     {0x377, 0x377},     {0x37B, 0x37D},     {0x37F, 0x37F},     {0x386, 0x386},
    {0x388, 0x38A},     {0x38C, 0x38C},     {0x38E, 0x3A1},     {0x3A3, 0x3F5},     {0x3F7, 0x481},
    {0x48A, 0x52F},     {0x531, 0x556},     {0x10A0, 0x10C5},   {0x13A0, 0x13F5},   {0x13F8, 0x13FD},
    {0x1C90, 0x1CBA},   {0x1CBD, 0x1CBF},   {0x1D00, 0x1D2B},   {0x1D6B, 0x1D77},   {0x1D79, 0x1D9A},
    {0x1E00, 0x1F15},   {0x1F18, 0x1F1D},   {0x1F20, 0x1F45},   {0x1F48, 0x1F4D},   {0x1F50, 0x1F57},
    {0x1F59, 0x1F59},   {0x1F5B, 0x1F5B},   {0x1F5D, 0x1F5D},   {0x1F5F, 0x1F7D},   {0x1F80, 0x1FB4},
    {0x1FB6, 0x1FBC},   {0x1FBE, 0x1FBE},   {0x1FC2, 0x1FC4},   {0x1FC6, 0x1FCC},   {0x1FD0, 0x1FD3},
    {0x1FD6, 0x1FDB},   {0x1FE0, 0x1FEC},   {0x1FF2, 0x1FF4},   {0x1FF6, 0x1FFC},   {0x2102, 0x2102},
    {0x2107, 0x2107},   {0x210A, 0x2113},   {0x2115, 0x2115},   {0x2119, 0x211D},   {0x2124, 0x2124},
    {0x2126, 0x2126},   {0x2128, 0x2128},   {0x212A, 0x212D},   {0x212F, 0x2134},   {0x2139, 0x2139},
    {0x213C, 0x213F},   {0x2145, 0x2149},   {0x214E, 0x214E},   {0x2183, 0x2183},   {0x2184, 0x2184},
    {0x2C00, 0x2C7B},   {0x2C7E, 0x2CE4},   {0x2CEB, 0x2CEE},   {0x2CF2, 0x2CF2},   {0x2CF3, 0x2CF3},
    {0xA640, 0xA66D},   {0xA680, 0xA69B},   {0xA722, 0xA76F},   {0xA771, 0xA787},   {0xA78B, 0xA78E},
    {0xAB70, 0xABBF},   {0xFB00, 0xFB06},   {0xFB13, 0xFB17},   {0xFF21, 0xFF3A},   {0xFF41, 0xFF5A},
    {0x10400, 0x1044F}, {0x104B0, 0x104D3}, {0x104D8, 0x104FB}, {0x10C80, 0x10CB2}, {0x10CC0, 0x10CF2},
    {0x118A0, 0x118DF}, {0x1E900, 0x1E943}};
constexpr Range deepseek_signs[] = {{0x21, 0x2F},     {0x3A, 0x7E},     {0x2018, 0x201F},
                                    {0x3000, 0x3002}, {0xFF01, 0xFF0F}, {0xFF1A, 0xFF5E}};
constexpr Range deepseek_asian[] = {{0x800, 0x9FA5}, {0xAC00, 0xD7FF}};
constexpr Range deepseek3_asian[] = {{0x3040, 0x30FF}, {0x4E00, 0x9FA5}};

bool is_any_punctuation_but_backtick(Char c) { return is_any_punctuation(c) && c.code != '`'; }
bool is_ascii_punctuation(Char c) { return c.code < 0x80 && c.is(punctuation | symbol); }
bool is_ascii_letter(Char c) { return c.code < 0x80 && c.is(letter); }
// [^\r\n\p{L}\p{P}\p{S}]
bool may_lead_deepseek3_word(Char c) { return !c.is(letter | punctuation | symbol) && !is_newline(c); }

constexpr Pattern letters = letter_run<letter>;
constexpr Pattern letters_and_marks = letter_run<letter | mark>;
constexpr Pattern signs = led_by<is_blank, run<is_sign>>;
constexpr Pattern cased_word =
    first_of<led_by<may_lead_word, capitals_then_lower>, led_by<may_lead_word, run<is<upper | either_case>>>>;

using Rule = PreTokenizer::Rule;

constexpr Rule gpt2_words = find<
    first_of<contraction<Case::exact>, led_by<is_blank, letters>, led_by<is_blank, run<is<number>>>, signs, spaces>>;

template <int MostDigits>
constexpr Rule gpt4_words =
    find<first_of<contraction<Case::any>, led_by<may_lead_word, letters>, repeat<is<number>, 1, MostDigits>,
                  trailed_by<signs, run<is_newline>>, line_ends, spaces>>;

// As Qwen2's, but marks count as letters.
constexpr Rule qwen35_words = find<
    first_of<contraction<Case::any>, led_by<may_lead_word, letters_and_marks>, repeat<is<number>, 1>,
             trailed_by<led_by<is_blank, run<is<other | punctuation | symbol>>>, run<is_newline>>, line_ends, spaces>>;

template <Pattern Word, int MostDigits>
constexpr Rule cased_words = find<
    first_of<Word, repeat<is<number>, 1, MostDigits>, trailed_by<signs, run<is_newline_or_slash>>, line_ends, spaces>>;

constexpr Rule deepseek3_words =
    find<first_of<followed_by<repeat<is_ascii_punctuation, 1>, run<is_ascii_letter>>,
                  led_by<may_lead_deepseek3_word, letters_and_marks>,
                  trailed_by<led_by<is_blank, run<is<punctuation | symbol>>>, run<is_newline>>, line_ends, spaces>>;

template <CharTest Test>
constexpr Rule each = find<repeat<Test, 1>>;
template <CharTest Test>
constexpr Rule runs = find<run<Test>>;
template <CharTest Test>
constexpr Rule spaced_runs = find<led_by<is<space>, run<Test>>>;
constexpr Rule digit_triples = find<repeat<is_digit, 3>>;

constexpr PreTokenizer pretokenizers[] = {
    {"default", {runs<is_any_punctuation_but_backtick>, gpt2_words, runs<is<number>>, digit_triples}},
    {"gpt-2", {gpt2_words}},
    {"olmo", {gpt2_words}, {.normalizer = "nfc"}},
    {"smollm", {each<is<number>>, gpt2_words}},
    {"falcon", {runs<is_any_punctuation>, gpt2_words, digit_triples}},
    {"llama-bpe", {gpt4_words<3>}, {.whole_words = true, .add_bos = true}},
    {"dbrx", {gpt4_words<3>}},
    {"glm4", {gpt4_words<3>}, {.whole_words = true}},
    {"stablelm2", {gpt4_words<1>}},
    {"qwen2", {gpt4_words<1>}, {.normalizer = "nfc"}},
    {"qwen35", {qwen35_words}, {.normalizer = "nfc"}},
    {"tekken", {cased_words<cased_word, 1>}, {.whole_words = true, .add_bos = true}},
    {"gpt-4o", {cased_words<trailed_by<cased_word, contraction<Case::any>>, 3>}, {.whole_words = true}},
    {"deepseek-v3", {find<repeat<is<number>, 1, 3>>, runs<is_in<deepseek3_asian>>, deepseek3_words}},
    {"deepseek-coder",
     {each<is_newline>, spaced_runs<is<letter>>, spaced_runs<is<punctuation>>, runs<is_in<deepseek_asian>>,
      each<is<number>>}},
    {"deepseek-llm",
     {each<is_newline>, spaced_runs<is_in<deepseek_letters>>, spaced_runs<is_in<deepseek_signs>>, find_trailing_space,
      runs<is_in<deepseek_asian>>, each<is<number>>}},
};

// Other names that published files give to the same rules.
constexpr std::pair<std::string_view, std::string_view> aliases[] = {
    {"phi-2", "gpt-2"},       {"roberta-bpe", "gpt-2"},      {"mpt", "olmo"},         {"refact", "smollm"},
    {"starcoder", "smollm"},  {"command-r", "smollm"},       {"llama3", "llama-bpe"}, {"llama-v3", "llama-bpe"},
    {"falcon3", "llama-bpe"}, {"falcon-h1", "llama-bpe"},    {"lfm2", "llama-bpe"},   {"pixtral", "llama-bpe"},
    {"smaug-bpe", "dbrx"},    {"deepseek-r1-qwen", "qwen2"}, {"llama4", "gpt-4o"},
};

} // namespace

const PreTokenizer& PreTokenizer::named(std::string_view name) {
    for (const auto& [alias, meaning] : aliases) {
        if (alias == name) name = meaning;
    }
    for (const PreTokenizer& pretokenizer : pretokenizers) {
        if (pretokenizer.name == name) return pretokenizer;
    }
    fail(Status::unsupported, "the pre-tokenizer ", quote(name), " is not supported");
}

} // namespace llama::text
