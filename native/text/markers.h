#pragma once

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "text/pretokenizer.h"
#include "text/token_table.h"
#include "text/trie.h"
#include "text/unicode.h"

namespace llama::text {

// Finds the control and user-defined tokens that a text names: in one pass, the leftmost first, and the longest of
// those that start together.
class Markers {
public:
    Markers() = default;
    Markers(const TokenTable& table, const std::vector<Trie::Entry>& names);

    // Appends the markers to `tokens`, and between them calls visit(stretch, is at the start) for any other text. A
    // reserved token does not match where it would overlap one of the `plain` spans, which are in order and not empty.
    template <class Visit>
    void split(std::string_view text, std::span<const Span> plain, std::vector<Token>& tokens, Visit visit) const {
        for (size_t at = 0; at < text.size();) {
            const auto [span, marker] = find(text, at, plain);
            const TokenTraits traits = marker == no_token ? TokenTraits{} : table_->traits(marker);

            std::string_view before = text.substr(at, span.begin - at);
            if (traits.strips_left) before = before.substr(0, trailing_space(before));
            if (!before.empty()) visit(before, at == 0);
            if (marker != no_token) tokens.push_back(marker);
            at = traits.strips_right ? skip(text, span.end, space) : span.end;
        }
    }

private:
    struct Match {
        Span span;
        Token token = no_token;
    };

    // The first match at or after `from`, or no_token at the end of the text.
    Match find(std::string_view text, size_t from, std::span<const Span> plain) const;
    size_t next_start(std::string_view text, size_t from) const;

    const TokenTable* table_ = nullptr;
    Trie names_;
    std::string first_bytes_;
    std::array<bool, 256> is_first_byte_{};
};

} // namespace llama::text
