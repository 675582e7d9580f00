#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

#include "text/token_table.h"

namespace llama::text {

// Finds the tokens that a text starts with.
class Trie {
public:
    // It bounds the work at each byte of a text.
    static constexpr size_t max_key_size = 1024;

    struct Entry {
        std::string_view key;
        Token token;
    };

    struct Match {
        Token token = no_token;
        size_t size = 0;
    };

    Trie() : Trie(std::vector<Entry>{}) {}
    // Of the tokens that share a key, the lowest counts. The keys are needed only here.
    explicit Trie(std::vector<Entry> entries);

    // Calls visit(Match), the shortest first.
    template <class Visit>
    void for_each_prefix(std::string_view text, Visit visit) const {
        uint32_t node = text.empty() ? none : by_first_byte_[static_cast<uint8_t>(text[0])];
        for (size_t size = 1; node != none; ++size) {
            if (nodes_[node].token != no_token) visit(Match{nodes_[node].token, size});
            node = size < text.size() ? child(node, text[size]) : none;
        }
    }

    Match longest_prefix(std::string_view text) const {
        Match longest;
        for_each_prefix(text, [&longest](Match match) { longest = match; });
        return longest;
    }

private:
    static constexpr uint32_t none = 0; // the root, which is nobody's child

    struct Node {
        uint32_t children; // the first of them; the next node's first ends them
        Token token;
    };

    uint32_t child(uint32_t node, char byte) const {
        const uint32_t first = nodes_[node].children;
        const void* label = std::memchr(labels_.data() + first, byte, nodes_[node + 1].children - first);
        return label ? static_cast<uint32_t>(static_cast<const char*>(label) - labels_.data()) : none;
    }

    std::vector<Node> nodes_;  // breadth first, and one more for the end
    std::vector<char> labels_; // the byte that leads to each
    std::array<uint32_t, 256> by_first_byte_{};
};

} // namespace llama::text
