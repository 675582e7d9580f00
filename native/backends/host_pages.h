#pragma once

#include <vector>

#include "base/buffer.h"
#include "graph/backend.h"

namespace llama {

// Pages in host memory. Each is one allocation, made when it is first needed.
//
// In a KV page, every head of every cache has a block of keys and a block of values. Rows are cut into units of two
// bytes. Keys lie as [slot / lanes][unit][slot % lanes], and values as [slot][unit], with halves padded to whole
// vectors.
class HostPages final : public PageStore {
public:
    // One head's blocks.
    struct Head {
        size_t keys, values;        // offsets in a page, in units
        int key_units, value_units; // of a row
        int value_stride;
    };

    HostPages(const MemoryLayout& layout, int lanes);

    void add_page(Pool pool) override;
    void copy_page(Pool pool, PageId from, PageId to) override;
    void zero_page(Pool pool, PageId page) override;
    void release_pages() override { pages_ = {}; }
    void read_slot(Pool pool, PageId page, int slot, std::byte* out) const override;
    void write_slot(Pool pool, PageId page, int slot, const std::byte* in) override;

    const std::vector<Head>& heads(int cache) const { return heads_[cache]; }
    // The run's page that holds a slot.
    uint16_t* page(const Run& run, Pool pool, int slot) const {
        return pages_[pool][run.pages[pool][slot / page_slots]].as<uint16_t>();
    }
    // `offset` comes from MemoryLayout::add_state.
    float* state(const Run& run, size_t offset) const {
        return pages_[Pool::state][run.pages[Pool::state].front()].as<float>() + offset;
    }

    // One head's key row, followed by its value row. `slot` counts within the page.
    void read_rows(const uint16_t* page, const Head& head, int slot, std::byte* out) const;
    void write_rows(uint16_t* page, const Head& head, int slot, const std::byte* in) const;

private:
    size_t key_column(const Head& head, int slot) const;

    const int lanes_;
    std::vector<std::vector<Head>> heads_; // by cache
    ByPool<std::vector<Head>> pool_heads_;
    ByPool<size_t> page_bytes_{};
    ByPool<std::vector<Buffer>> pages_;
};

} // namespace llama
