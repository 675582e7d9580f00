#include "text/normal_forms.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "text/code_table.h"
#include "text/unicode.h"

namespace llama::text {
namespace {

constexpr CodeTable<CharTraits>::Run trait_runs[] = {
#include "text/trait_table.inc"
};

struct Mapping {
    char32_t code, first, second = 0;
};

constexpr Mapping decompositions[] = {
#include "text/decomposition_table.inc"
};
constexpr Mapping lowercases[] = {
#include "text/lowercase_table.inc"
};

const Mapping* find(std::span<const Mapping> table, char32_t code) {
    const auto found = std::ranges::lower_bound(table, code, {}, &Mapping::code);
    return found != table.end() && found->code == code ? &*found : nullptr;
}

// A syllable is a lead, a vowel and a tail, numbered in that order. Tail zero stands for none.
namespace hangul {
constexpr char32_t syllable = 0xAC00, lead = 0x1100, vowel = 0x1161, tail = 0x11A7;
constexpr char32_t n_leads = 19, n_vowels = 21, n_tails = 28, n_syllables = n_leads * n_vowels * n_tails;
} // namespace hangul

// Zero if the two do not compose.
char32_t composite(char32_t first, char32_t second) {
    using namespace hangul;
    if (first - lead < n_leads && second - vowel < n_vowels) {
        return syllable + ((first - lead) * n_vowels + second - vowel) * n_tails;
    }
    if (first - syllable < n_syllables && (first - syllable) % n_tails == 0 && second - tail - 1 < n_tails - 1) {
        return first + second - tail;
    }

    constexpr auto parts = [](const Mapping& mapping) { return std::pair(mapping.first, mapping.second); };
    static const auto& compositions = *new std::vector([parts] {
        std::vector<Mapping> kept;
        for (const Mapping& mapping : decompositions) {
            if (!traits_of(mapping.code).has(replaced_in_nfc)) kept.push_back(mapping);
        }
        std::ranges::sort(kept, {}, parts);
        return kept;
    }());
    const auto found = std::ranges::lower_bound(compositions, std::pair(first, second), {}, parts);
    return found != compositions.end() && parts(*found) == std::pair(first, second) ? found->code : 0;
}

uint8_t combining_class(char32_t code) { return traits_of(code).combining_class; }

} // namespace

CharTraits traits_of(char32_t code) {
    // No table here is ever destroyed: another thread may be tokenizing while the process exits.
    static const auto& table = *new CodeTable<CharTraits>(trait_runs);
    return table[code];
}

void append_decomposed(char32_t code, std::u32string& out) {
    using namespace hangul;
    if (const char32_t index = code - syllable; index < n_syllables) {
        out += static_cast<char32_t>(lead + index / n_tails / n_vowels);
        out += static_cast<char32_t>(vowel + index / n_tails % n_vowels);
        if (index % n_tails) out += static_cast<char32_t>(tail + index % n_tails);
    } else if (const Mapping* mapping = find(decompositions, code)) {
        append_decomposed(mapping->first, out);
        if (mapping->second) append_decomposed(mapping->second, out);
    } else {
        out += code;
    }
}

void order_marks(std::u32string& codes) {
    for (auto at = codes.begin(); at != codes.end();) {
        const auto begin = std::find_if(at, codes.end(), combining_class);
        at = std::find_if_not(begin, codes.end(), combining_class);
        if (at - begin > 1) std::ranges::stable_sort(begin, at, {}, combining_class);
    }
}

void compose(std::u32string& codes) {
    size_t size = 0;
    char32_t* starter = nullptr;
    int last_class = -1; // of the last mark that stayed after the starter, which blocks others of its class
    for (const char32_t code : codes) {
        const CharTraits traits = traits_of(code);
        if (starter && traits.has(composes_back) && last_class < traits.combining_class) {
            if (const char32_t joined = composite(*starter, code)) {
                *starter = joined;
                continue;
            }
        }
        if (traits.combining_class == 0) starter = &codes[size];
        last_class = traits.combining_class == 0 ? -1 : traits.combining_class;
        codes[size++] = code;
    }
    codes.resize(size);
}

void append_lowercase(char32_t code, std::string& out) {
    const Mapping* mapping = find(lowercases, code);
    append_utf8(mapping ? mapping->first : code, out);
    if (mapping && mapping->second) append_utf8(mapping->second, out);
}

} // namespace llama::text
