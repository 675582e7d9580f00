#include "text/character_bpe.h"

#include <functional>

#include "text/unicode.h"

namespace llama::text {

void CharacterBpe::encode_spelling(std::string_view word, Encoding& out) const {
    out.offsets.assign(1, 0);
    out.merger.clear();
    for (size_t at = 0; at < word.size(); at = out.offsets.back()) {
        const std::string_view character = word.substr(at, char_at(word, at).size);
        out.offsets.push_back(at + character.size());
        out.merger.add_symbol(merges_ ? table_.find_ordinary(character) : no_token);
    }

    const auto spelling = [&](uint32_t begin, uint32_t end) {
        return word.substr(out.offsets[begin], out.offsets[end] - out.offsets[begin]);
    };
    if (merges_) {
        out.merger.merge(std::cref(*merges_));
    } else {
        out.merger.merge([&](PairMerger::Pair pair) {
            const Token token = table_.find_ordinary(spelling(pair.begin, pair.end));
            return PairMerger::Merge{token, token == no_token ? 0 : -table_.score(token)};
        });
    }

    bool after_unknown = false;
    out.merger.for_each_part([&](Token token, uint32_t begin, uint32_t end) {
        const std::string_view part = spelling(begin, end);
        add_part(token == no_token ? table_.find_ordinary(part) : token, part, after_unknown, out);
    });
}

} // namespace llama::text
