#include "text/markers.h"

#include <algorithm>

namespace llama::text {

Markers::Markers(const TokenTable& table, const std::vector<Trie::Entry>& names) : table_(&table), names_(names) {
    for (const auto& [name, token] : names) {
        if (name.empty() || is_first_byte_[static_cast<uint8_t>(name.front())]) continue;
        is_first_byte_[static_cast<uint8_t>(name.front())] = true;
        first_bytes_ += name.front();
    }
}

Markers::Match Markers::find(std::string_view text, size_t from, std::span<const Span> plain) const {
    auto next_plain = std::ranges::upper_bound(plain, from, {}, &Span::end);
    for (size_t at = from; (at = next_start(text, at)) < text.size(); ++at) {
        while (next_plain != plain.end() && next_plain->end <= at) ++next_plain;
        const size_t limit = next_plain == plain.end() ? text.size() : next_plain->begin;
        Match longest;
        names_.for_each_prefix(text.substr(at), [&](Trie::Match name) {
            const size_t end = at + name.size;
            if (end <= limit || !table_->traits(name.token).is_reserved()) longest = {{at, end}, name.token};
        });
        if (longest.token != no_token) return longest;
    }
    return {{text.size(), text.size()}, no_token};
}

size_t Markers::next_start(std::string_view text, size_t from) const {
    if (first_bytes_.empty()) return text.size();
    if (first_bytes_.size() == 1) return text.find(first_bytes_.front(), from);
    while (from < text.size() && !is_first_byte_[static_cast<uint8_t>(text[from])]) ++from;
    return from;
}

} // namespace llama::text
