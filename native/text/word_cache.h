#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "text/token_table.h"

namespace llama::text {

// Remembers where in the output a word's tokens are, since most words recur. A word has one slot, and evicts what was
// there.
class WordCache {
public:
    explicit WordCache(size_t text_size)
        : slots_(std::bit_ceil(std::clamp<size_t>(text_size / 16, 2, 1 << 15))),
          shift_(64 - std::countr_zero(slots_.size())) {}

    // Appends the tokens of a word, which is a part of `text` and not empty, by copying them or by calling `encode`.
    template <class Encode>
    void append(std::string_view word, std::string_view text, std::vector<Token>& tokens, Encode encode) {
        if (word.size() > max_word_size) return encode();
        const Head head = head_of(word, text);
        const std::string_view tail = word.substr(std::min(word.size(), sizeof head));
        // The factors are odd and otherwise arbitrary.
        Slot& slot = slots_[((head[0] + word.size()) * 0x9E3779B97F4A7C15 + head[1] * 0xBF58476D1CE4E5B9) >> shift_];

        const bool same_start = (slot.head[0] == head[0]) & (slot.head[1] == head[1]) & (slot.size == word.size());
        if (same_start && (tail.empty() || tails_.compare(slot.tail, tail.size(), tail) == 0)) {
            tokens.push_back(slot.first);
            for (size_t i = 1; i < slot.count; ++i) tokens.push_back(tokens[slot.begin + i]);
            return;
        }

        const size_t begin = tokens.size();
        encode();
        if (tokens.size() == begin || std::max(begin, tails_.size()) > UINT32_MAX) return;
        slot = {head,          static_cast<uint32_t>(tails_.size()), static_cast<uint32_t>(begin),
                tokens[begin], static_cast<uint16_t>(word.size()),   static_cast<uint16_t>(tokens.size() - begin)};
        tails_ += tail;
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

    // Where the text goes on, reading past the word and masking spares a branch on its size.
    static Head head_of(std::string_view word, std::string_view text) {
        Head head{}, mask;
        const size_t size = std::min(word.size(), sizeof head);
        if (static_cast<size_t>(text.data() + text.size() - word.data()) < sizeof head) {
            Head padded{};
            std::memcpy(&padded, word.data(), size);
            return padded;
        }
        static constexpr uint64_t ones_then_zeros[] = {UINT64_MAX, UINT64_MAX, 0, 0};
        std::memcpy(&head, word.data(), sizeof head);
        std::memcpy(&mask, reinterpret_cast<const char*>(ones_then_zeros) + sizeof mask - size, sizeof mask);
        return {head[0] & mask[0], head[1] & mask[1]};
    }

    std::vector<Slot> slots_;
    int shift_;
    std::string tails_;
};

} // namespace llama::text
