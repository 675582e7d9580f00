// What normalizers need to know of Unicode.
#pragma once

#include <cstdint>
#include <string>

namespace llama::text {

enum Trait : uint8_t {
    replaced_in_nfc = 1 << 0,
    composes_back = 1 << 1,   // with a character before it
    invisible = 1 << 2,       // controls other than tabs and line ends, formats, private use and U+FFFD
    accent = 1 << 3,          // a nonspacing mark
    extends_cluster = 1 << 4, // It belongs to the grapheme before it,
    leads_cluster = 1 << 5,   // or to the one after it,
    stands_alone = 1 << 6,    // or to neither.
};

struct CharTraits {
    uint8_t traits;
    uint8_t combining_class;

    bool has(unsigned any) const { return (traits & any) != 0; }
};

CharTraits traits_of(char32_t code);

// Appends a character's canonical decomposition. With `order_marks` after the last, that gives NFD.
void append_decomposed(char32_t code, std::u32string& out);
void order_marks(std::u32string& codes);
// From NFD to NFC.
void compose(std::u32string& codes);

void append_lowercase(char32_t code, std::string& out);

} // namespace llama::text
