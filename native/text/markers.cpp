#include "text/markers.h"

#include <algorithm>

#include "base/error.h"

namespace llama::text {

Markers::Markers(const TokenTable& table) {
    for (Token token = 0; token < table.size(); ++token) {
        const std::string_view name = table.text(token);
        if (!table.traits(token).is_marker() || name.empty()) continue;
        if (name.size() > max_name_size) {
            fail(Status::bad_format, "the name of special token ", token, " has ", name.size(),
                 " bytes, and the limit is ", max_name_size);
        }
        markers_.push_back({name, token, table.traits(token).is_reserved()});
        first_bytes_.set(static_cast<uint8_t>(name.front()));
    }
    std::ranges::stable_sort(markers_, {}, &Marker::name);
    markers_.erase(std::ranges::unique(markers_, {}, &Marker::name).begin(), markers_.end());
}

Markers::Match Markers::find(std::string_view text, size_t from, std::span<const Span> plain) const {
    auto next_plain = std::ranges::upper_bound(plain, from, {}, &Span::end);
    for (size_t at = from; at < text.size(); ++at) {
        if (!first_bytes_[static_cast<uint8_t>(text[at])]) continue;
        while (next_plain != plain.end() && next_plain->end <= at) ++next_plain;
        const size_t limit = next_plain == plain.end() ? text.size() : std::max(next_plain->begin, at);
        if (const Marker* marker = longest_prefix(text.substr(at), limit - at)) {
            return {{at, at + marker->name.size()}, marker->token};
        }
    }
    return {{text.size(), text.size()}, no_token};
}

// Walks the sorted names as a trie: each byte narrows the range of those that still fit.
const Markers::Marker* Markers::longest_prefix(std::string_view text, size_t max_reserved_size) const {
    const Marker* longest = nullptr;
    std::span<const Marker> fitting = markers_;
    for (size_t i = 0; i < text.size() && !fitting.empty(); ++i) {
        const auto next_byte = [i](const Marker& marker) { return static_cast<uint8_t>(marker.name[i]); };
        fitting = std::ranges::equal_range(fitting, static_cast<uint8_t>(text[i]), {}, next_byte);
        if (fitting.empty() || fitting.front().name.size() > i + 1) continue;
        if (!fitting.front().reserved || i < max_reserved_size) longest = &fitting.front();
        fitting = fitting.subspan(1);
    }
    return longest;
}

} // namespace llama::text
