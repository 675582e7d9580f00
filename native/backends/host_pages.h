#pragma once

#include <cstring>
#include <map>
#include <vector>

#include "base/arithmetic.h"
#include "base/buffer.h"
#include "graph/backend.h"

namespace llama {

// KV pages in host memory, as halves. Each page is one allocation, made when it is first needed. In it, every head of
// every layer has a block of keys and a block of values, which the backend arranges as it likes.
class HostPages final : public PageStore {
public:
    // One head's blocks.
    struct Head {
        size_t keys, values; // offsets in a page
    };

    // A slot's values are padded to a multiple of `value_alignment`.
    HostPages(const Graph& graph, int value_alignment) {
        for (const auto& [layer, shape] : graph.memory) {
            for (int head = 0; head < shape.n_heads; ++head) {
                const size_t values = page_halves_ + size_t{page_slots} * shape.key_size;
                heads_[layer].push_back({page_halves_, values});
                page_halves_ = values + size_t{page_slots} * round_up(shape.value_size, value_alignment);
            }
        }
    }

    void add_page() override { pages_.emplace_back(page_halves_ * sizeof(uint16_t), "the KV cache"); }
    void copy_page(PageId from, PageId to) override { std::memcpy(page(to), page(from), pages_[to].size()); }
    void release_pages() override { pages_.clear(); }

    const std::vector<Head>& heads(int layer) const { return heads_.at(layer); }
    uint16_t* page(PageId id) const { return pages_[id].as<uint16_t>(); }

private:
    std::map<int, std::vector<Head>> heads_;
    size_t page_halves_ = 0;
    std::vector<Buffer> pages_;
};

} // namespace llama
