#include "text/unigram.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "text/unicode.h"

namespace llama::text {
namespace {

constexpr double unknown_penalty = 10; // below the rarest token

} // namespace

Unigram::Unigram(const gguf::Metadata& metadata, const TokenTable& table, Options options)
    : SentencePiece(metadata, table, options) {
    if (!metadata.find("tokenizer.ggml.scores")) fail(Status::bad_format, "tokenizer.ggml.scores is missing");
    std::vector<Trie::Entry> entries;
    float lowest = 0;
    for (Token token = 0; token < table.size(); ++token) {
        if (table.traits(token).kind != TokenKind::normal) continue;
        entries.push_back({table.text(token), token});
        lowest = std::min(lowest, table.score(token));
    }
    tokens_ = Trie(std::move(entries));
    unknown_score_ = lowest - unknown_penalty;
}

void Unigram::encode_spelling(std::string_view word, Encoding& out) const {
    std::vector<Encoding::Path>& paths = out.paths;
    paths.assign(word.size() + 1, {-std::numeric_limits<double>::infinity(), no_token, 0});
    paths[0].score = 0;
    for (size_t at = 0, size = 0; at < word.size(); at += size) {
        const auto offer = [&](Trie::Match step, double score) {
            Encoding::Path& best = paths[at + step.size];
            score += paths[at].score;
            if (score > best.score || best.size == 0) best = {score, step.token, static_cast<uint32_t>(step.size)};
        };
        size = char_at(word, at).size;
        bool is_known = false;
        tokens_.for_each_prefix(word.substr(at), [&](Trie::Match match) {
            offer(match, table_.score(match.token));
            is_known |= match.size == size;
        });
        if (!is_known) offer({no_token, size}, unknown_score_);
    }

    out.offsets.clear();
    for (size_t end = word.size(); end > 0; end -= paths[end].size) out.offsets.push_back(end);
    bool after_unknown = false;
    for (auto end = out.offsets.rbegin(); end != out.offsets.rend(); ++end) {
        const Encoding::Path& step = paths[*end];
        add_part(step.token, word.substr(*end - step.size, step.size), after_unknown, out);
    }
}

} // namespace llama::text
