#pragma once

#include <array>
#include <bit>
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
            node = size < text.size() ? child(nodes_[node], text[size]) : none;
        }
    }

    Match longest_prefix(std::string_view text) const {
        Match longest;
        for_each_prefix(text, [&longest](Match match) { longest = match; });
        return longest;
    }

private:
    static constexpr uint32_t none = 0; // the root, which is nobody's child

    static constexpr size_t n_near_labels = 6;

    struct Node {
        Token token = no_token;
        uint32_t first_child = 0;
        uint64_t n_children : 16 = 0;
        uint64_t near_labels : 8 * n_near_labels = 0; // those of the first children, so most steps read nothing else
    };

    uint32_t child(const Node& node, char byte) const {
        if (node.n_children > n_near_labels) {
            const void* label = std::memchr(&labels_[node.first_child], byte, node.n_children);
            return label ? static_cast<uint32_t>(static_cast<const char*>(label) - labels_.data()) : none;
        }
        // Subtracting one from each byte first borrows at the lowest that is zero.
        constexpr uint64_t ones = 0x0101010101010101;
        const uint64_t differences = node.near_labels ^ (ones * static_cast<uint8_t>(byte));
        const uint32_t index = std::countr_zero((differences - ones) & ~differences & ones << 7) / 8;
        return index < node.n_children ? node.first_child + index : none;
    }

    std::vector<Node> nodes_;  // Siblings are together, and depth first puts a rare token's last nodes together too.
    std::vector<char> labels_; // the byte that leads to each
    std::array<uint32_t, 256> by_first_byte_{};
};

} // namespace llama::text
