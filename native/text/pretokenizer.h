#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace llama::text {

struct Span {
    size_t begin = 0;
    size_t end = 0; // one past the last byte
};

// Cuts text into the words that merges never cross. Each rule cuts the pieces that the one before it left, into
// its matches and the gaps between them.
struct PreTokenizer {
    // The first match at or after `from`, or an empty span at the end of the text.
    using Rule = Span (*)(std::string_view text, size_t from);

    // What else the family's name implies, unless the file says otherwise.
    struct Habits {
        bool whole_words = false; // a word that is a token is taken as it is, whatever the merges would make of it
        bool add_bos = false;
        std::string_view normalizer = "";
    };

    std::string_view name; // as in tokenizer.ggml.pre
    std::array<Rule, 6> rules;
    Habits habits{};

    // Throws Status::unsupported for an unknown name.
    static const PreTokenizer& named(std::string_view name);

    template <class Visit>
    void for_each_word(std::string_view text, Visit&& visit, size_t stage = 0) const {
        const bool is_last = stage + 1 == rules.size() || !rules[stage + 1];
        const auto pass_on = [&](size_t begin, size_t end) {
            const std::string_view piece(text.data() + begin, end - begin);
            is_last ? visit(piece) : for_each_word(piece, visit, stage + 1);
        };
        for (size_t at = 0; at < text.size();) {
            const auto [begin, end] = rules[stage](text, at);
            if (begin > at) pass_on(at, begin);
            if (end > begin) pass_on(begin, end);
            at = end;
        }
    }
};

} // namespace llama::text
