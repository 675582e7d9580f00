#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "text/hash.h"
#include "text/pair_merger.h"
#include "text/token_table.h"

namespace llama::text {

// The output and working memory of one call to tokenize. Tokenizers themselves never change, so threads share them.
class Encoding {
public:
    explicit Encoding(size_t text_size) : seen_(slots_for(std::min<size_t>(text_size / 16, 1 << 14))) {}

    std::vector<Token> tokens;
    PairMerger merger;
    std::string spelling;        // of the word in hand, as the vocabulary stores it
    std::vector<size_t> offsets; // of its symbols

    // Appends a word's tokens: by calling `encode`, or, as most words recur, by copying them from an earlier time.
    template <class Encode>
    void add_word(std::string_view word, Encode encode) {
        Seen& seen = seen_[hash_(word) & (seen_.size() - 1)];
        if (seen.word == word) {
            for (size_t i = seen.begin; i < seen.end; ++i) tokens.push_back(tokens[i]);
        } else {
            const size_t begin = tokens.size();
            encode();
            seen = {word, begin, tokens.size()};
        }
    }

private:
    struct Seen {
        std::string_view word;
        size_t begin = 0, end = 0; // in `tokens`
    };

    std::vector<Seen> seen_;
    Hash hash_;
};

// One way to turn text into tokens and back. Markers are not its concern.
class Tokenizer {
public:
    virtual ~Tokenizer() = default;

    // Appends the tokens of a stretch of text between markers, which is not empty.
    virtual void encode(std::string_view text, bool starts_prompt, Encoding& out) const = 0;
    // Appends the bytes that a token stands for, given as it is stored. It is not a marker.
    virtual void decode(std::string_view stored, std::string& out) const = 0;

    virtual Token newline() const = 0;
    virtual bool adds_space_prefix() const = 0;
};

} // namespace llama::text
