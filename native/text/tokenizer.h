#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/pair_merger.h"
#include "text/token_table.h"
#include "text/word_cache.h"

namespace llama::text {

// The output and working memory of one call to tokenize. Tokenizers themselves never change, so threads share them.
class Encoding {
public:
    // The last token of the best way to reach a place in a word.
    struct Path {
        double score;
        Token token;
        uint32_t size; // zero until there is a way
    };

    explicit Encoding(size_t text_size) : seen_(text_size) { tokens.reserve(text_size / 3 + 4); }

    std::vector<Token> tokens;
    PairMerger merger;
    std::vector<Path> paths;
    std::string spelling;        // of the word in hand, as the vocabulary stores it
    std::vector<size_t> offsets; // of its symbols

    // See WordCache::append.
    template <class Cut, class Encode>
    void add_words(std::string_view text, Cut cut, Encode encode) {
        seen_.append(text, tokens, cut, encode);
    }

private:
    WordCache seen_;
};

// One way to turn text into tokens and back. Markers and normalizing are not its concern.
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
