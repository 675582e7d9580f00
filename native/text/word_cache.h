#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/token_table.h"

namespace llama::text {

// Remembers where in the output a word's tokens are, since most words recur.
class WordCache {
public:
    explicit WordCache(size_t text_size)
        : buckets_(std::bit_ceil(std::clamp<size_t>(text_size / 32, 2, 1 << 14))),
          shift_(64 - std::countr_zero(buckets_.size())) {}

    // Appends the tokens of a text's words. cut(visit) calls visit(word) for each, which is a part of `text` and not
    // empty. encode(word) appends the tokens of one that is new.
    template <class Cut, class Encode>
    void append(std::string_view text, std::vector<Token>& tokens, Cut cut, Encode encode) {
        // Words wait in line while their buckets come from memory.
        std::array<Key, 64> line;
        size_t length = 0;
        const auto serve = [&] {
            for (const Key& key : std::span(line).first(length)) append_word(key, tokens, encode);
            length = 0;
        };
        cut([&](std::string_view word) {
            line[length] = key_of(word, text);
            __builtin_prefetch(line[length].bucket);
            if (++length == line.size()) serve();
        });
        serve();
    }

private:
    static constexpr size_t max_word_size = 256;

    using Head = std::array<uint64_t, 2>; // a word's first bytes, padded with zeros

    struct Slot {
        Head head;
        uint32_t tail;  // where the other bytes are in `tails_`
        uint32_t begin; // where the tokens are in the output
        Token first;
        uint16_t size, count;
    };

    // The first word to come keeps its slot, as it is likely to be a common one. Others take turns in the second.
    struct alignas(64) Bucket {
        Slot kept, latest;
    };

    struct Key {
        const char* word;
        size_t size;
        Head head;
        Bucket* bucket;
    };

    Key key_of(std::string_view word, std::string_view text) {
        const Head head = head_of(word, text);
        // The factors are odd and otherwise arbitrary.
        const uint64_t hash = (head[0] + word.size()) * 0x9E3779B97F4A7C15 + head[1] * 0xBF58476D1CE4E5B9;
        return {word.data(), word.size(), head, &buckets_[hash >> shift_]};
    }

    // Where the text goes on, reading past the word and masking spares a branch on its size.
    static Head head_of(std::string_view word, std::string_view text) {
        const size_t size = std::min(word.size(), sizeof(Head));
        if (static_cast<size_t>(text.data() + text.size() - word.data()) < sizeof(Head)) {
            Head padded{};
            std::memcpy(&padded, word.data(), size);
            return padded;
        }
        static constexpr uint64_t ones_then_zeros[] = {UINT64_MAX, UINT64_MAX, 0, 0};
        Head head, mask;
        std::memcpy(&head, word.data(), sizeof head);
        std::memcpy(&mask, reinterpret_cast<const char*>(ones_then_zeros) + sizeof mask - size, sizeof mask);
        return {head[0] & mask[0], head[1] & mask[1]};
    }

    static bool starts_alike(const Slot& slot, const Key& key) {
        return ((slot.head[0] ^ key.head[0]) | (slot.head[1] ^ key.head[1]) | (slot.size ^ key.size)) == 0;
    }

    template <class Encode>
    void append_word(const Key& key, std::vector<Token>& tokens, Encode encode) {
        const std::string_view word(key.word, key.size), tail = word.substr(std::min(key.size, sizeof(Head)));
        auto& [kept, latest] = *key.bucket;
        const Slot& slot = starts_alike(latest, key) ? latest : kept;
        if (starts_alike(slot, key) && (tail.empty() || tails_.compare(slot.tail, tail.size(), tail) == 0)) {
            tokens.push_back(slot.first);
            for (size_t i = 1; i < slot.count; ++i) tokens.push_back(tokens[slot.begin + i]);
            return;
        }

        const size_t begin = tokens.size();
        encode(word);
        if (key.size > max_word_size || tokens.size() == begin || std::max(begin, tails_.size()) > UINT32_MAX) return;
        (kept.size ? latest : kept) = Slot{.head = key.head,
                                           .tail = static_cast<uint32_t>(tails_.size()),
                                           .begin = static_cast<uint32_t>(begin),
                                           .first = tokens[begin],
                                           .size = static_cast<uint16_t>(key.size),
                                           .count = static_cast<uint16_t>(tokens.size() - begin)};
        if (!tail.empty()) tails_ += tail;
    }

    std::vector<Bucket> buckets_;
    int shift_;
    std::string tails_;
};

} // namespace llama::text
