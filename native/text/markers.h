#pragma once

#include <bitset>
#include <span>
#include <string_view>
#include <vector>

#include "text/pretokenizer.h"
#include "text/token_table.h"

namespace llama::text {

// Finds the control and user-defined tokens that a text names: in one pass, the leftmost first, and the longest of
// those that start together.
class Markers {
public:
    // It bounds the work at each byte of a text.
    static constexpr size_t max_name_size = 1024;

    struct Match {
        Span span;
        Token token = no_token;
    };

    Markers() = default;
    explicit Markers(const TokenTable& table);

    // The first match at or after `from`, or no_token at the end of the text. A reserved token does not match where
    // it would overlap one of the `plain` spans, which are in order and not empty.
    Match find(std::string_view text, size_t from, std::span<const Span> plain) const;

private:
    struct Marker {
        std::string_view name;
        Token token;
        bool reserved;
    };

    const Marker* longest_prefix(std::string_view text, size_t max_reserved_size) const;

    std::vector<Marker> markers_; // by name
    std::bitset<256> first_bytes_;
};

} // namespace llama::text
