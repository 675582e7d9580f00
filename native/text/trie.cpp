#include "text/trie.h"

#include <algorithm>
#include <span>

#include "base/error.h"

namespace llama::text {

Trie::Trie(std::vector<Entry> entries) {
    size_t total_size = 0;
    for (const auto& [key, token] : entries) {
        if (key.size() > max_key_size) {
            fail(Status::bad_format, "token ", token, " has ", key.size(), " bytes, and the limit is ", max_key_size);
        }
        if ((total_size += key.size()) > INT32_MAX) fail(Status::bad_format, "the tokens have over 2 GiB of text");
    }

    // A node is the entries that share its prefix. Sorting them by their next byte gives its children.
    struct Branch {
        std::span<Entry> entries;
        size_t node, depth;
    };
    labels_.resize(1);
    for (std::vector<Branch> pending{{entries, 0, 0}}; !pending.empty();) {
        Branch rest = pending.back();
        pending.pop_back();
        const auto next_byte = [depth = rest.depth](const Entry& entry) {
            return depth < entry.key.size() ? int{static_cast<uint8_t>(entry.key[depth])} : -1;
        };
        if (rest.entries.size() > 1) std::ranges::sort(rest.entries, {}, next_byte);

        Node node{.first_child = static_cast<uint32_t>(labels_.size())};
        while (!rest.entries.empty()) {
            const int byte = next_byte(rest.entries.front());
            const std::span group(rest.entries.begin(), std::ranges::upper_bound(rest.entries, byte, {}, next_byte));
            rest.entries = rest.entries.subspan(group.size());
            if (byte < 0) {
                node.token = std::ranges::min(group, {}, &Entry::token).token;
                continue;
            }
            if (rest.depth == 0) by_first_byte_[byte] = static_cast<uint32_t>(labels_.size());
            if (node.n_children < n_near_labels) node.near_labels |= static_cast<uint64_t>(byte) << 8 * node.n_children;
            ++node.n_children;
            pending.push_back({group, labels_.size(), rest.depth + 1});
            labels_.push_back(static_cast<char>(byte));
        }
        nodes_.resize(labels_.size());
        nodes_[rest.node] = node;
    }
}

} // namespace llama::text
