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
    std::vector<std::span<Entry>> level{entries}, next_level;
    labels_.push_back(0);
    for (size_t depth = 0; !level.empty(); ++depth, level.swap(next_level), next_level.clear()) {
        const auto next_byte = [depth](const Entry& entry) {
            return depth < entry.key.size() ? int{static_cast<uint8_t>(entry.key[depth])} : -1;
        };
        for (std::span<Entry> rest : level) {
            Node node{static_cast<uint32_t>(labels_.size()), no_token};
            if (rest.size() > 1) std::ranges::sort(rest, {}, next_byte);
            while (!rest.empty()) {
                const int byte = next_byte(rest.front());
                const auto group = rest.first(std::ranges::upper_bound(rest, byte, {}, next_byte) - rest.begin());
                rest = rest.subspan(group.size());
                if (byte < 0) {
                    node.token = std::ranges::min(group, {}, &Entry::token).token;
                    continue;
                }
                if (depth == 0) by_first_byte_[byte] = static_cast<uint32_t>(labels_.size());
                labels_.push_back(static_cast<char>(byte));
                next_level.push_back(group);
            }
            nodes_.push_back(node);
        }
    }
    nodes_.push_back({static_cast<uint32_t>(labels_.size()), no_token});
}

} // namespace llama::text
