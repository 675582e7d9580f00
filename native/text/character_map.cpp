#include "text/character_map.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "text/find_byte.h"
#include "text/normal_forms.h"
#include "text/rewrite.h"
#include "text/unicode.h"

namespace llama::text {
namespace {

constexpr size_t max_cluster_size = 5;        // Longer graphemes are mapped a character at a time.
constexpr size_t max_replacement_size = 1024; // NFKC's longest has 33 bytes.

// The fields of a unit. A leaf has the top bit set, and its value in the others.
constexpr uint32_t leaf_bit = 1u << 31;
uint32_t label(uint32_t unit) { return unit & (leaf_bit | 0xFF); }
bool has_leaf(uint32_t unit) { return unit & 0x100; }
uint32_t offset(uint32_t unit) { return unit >> 10 << (unit & 0x200 ? 8 : 0); }

// The end of a grapheme, by those of Unicode's rules that make ones short enough to matter here.
size_t cluster_end(std::string_view text, size_t at) {
    if (text.substr(at).starts_with("\r\n")) return at + 2;
    const auto having = [](Trait trait) { return [trait](Char c) { return traits_of(c.code).has(trait); }; };
    const size_t base = skip_while(text, at, having(leads_cluster));
    const Char c = char_at(text, base);
    if (c.code == Char::invalid || having(stands_alone)(c)) return base > at ? base : at + c.size;
    return skip_while(text, base + c.size, having(extends_cluster));
}

} // namespace

CharacterMap::CharacterMap(const gguf::Metadata& metadata) {
    const gguf::Entry* entry = metadata.find(key);
    if (!entry || !entry->is_array || gguf::size_of(entry->type) != 1) {
        fail(Status::bad_format, key, " is missing, or is not an array of bytes");
    }
    std::string_view bytes(reinterpret_cast<const char*>(entry->numbers.data()), entry->numbers.size());
    uint32_t trie_size = 0;
    if (bytes.size() >= sizeof trie_size) std::memcpy(&trie_size, bytes.data(), sizeof trie_size);
    if (trie_size == 0 || trie_size % sizeof(uint32_t) || trie_size > bytes.size() - sizeof trie_size) {
        fail(Status::bad_format, key, " has ", bytes.size(), " bytes, which cannot hold a trie of ", trie_size);
    }
    bytes.remove_prefix(sizeof trie_size);
    units_.resize(trie_size / sizeof(uint32_t));
    std::memcpy(units_.data(), bytes.data(), trie_size);
    replacements_ = bytes.substr(trie_size);

    for (char c = ' '; c <= '~'; ++c) keeps_ascii_ &= !find({&c, 1});
}

std::optional<std::string_view> CharacterMap::find(std::string_view text) const {
    const auto unit_at = [this](uint32_t index) { return index < units_.size() ? units_[index] : leaf_bit; };
    uint32_t index = offset(units_[0]);
    for (const uint8_t byte : text) {
        const uint32_t unit = unit_at(index ^= byte);
        if (byte == 0 || label(unit) != byte) break;
        index ^= offset(unit);
        if (!has_leaf(unit)) continue;
        const size_t begin = std::min<size_t>(unit_at(index) & ~leaf_bit, replacements_.size());
        const size_t size = replacements_.substr(begin, max_replacement_size + 1).find('\0');
        if (size == std::string_view::npos) {
            fail(Status::bad_format, key, " has a replacement with no end in ", max_replacement_size, " bytes");
        }
        return replacements_.substr(begin, size);
    }
    return std::nullopt;
}

std::string_view CharacterMap::operator()(std::string_view text, std::string& buffer) const {
    constexpr auto is_doubtful = [](auto byte, auto next) { return (byte < ' ') | (byte > '~') | (next >= 0x80); };
    Rewrite rewrite(text, buffer);
    const auto map = [&](size_t begin, size_t end) {
        const auto replacement = find(text.substr(begin, end - begin));
        if (replacement) rewrite.replace(begin, end) += *replacement;
        return replacement.has_value();
    };
    for (size_t at = 0; (at = keeps_ascii_ ? find_byte(text, at, is_doubtful) : at) < text.size();) {
        const size_t end = cluster_end(text, at);
        const bool is_compound = end - at > char_at(text, at).size;
        if (is_compound && end - at <= max_cluster_size && map(at, end)) at = end;
        while (at < end) {
            const size_t size = char_at(text, at).size;
            map(at, at + size);
            at += size;
        }
    }
    return rewrite.finish();
}

} // namespace llama::text
