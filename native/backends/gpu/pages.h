#pragma once

#include "backends/gpu/kernels/arguments.h"
#include "backends/gpu/transfer.h"
#include "graph/backend.h"

namespace llama::gpu {

// Where each cache lies in a slot. Slots are in one piece, so that a shift or a saved state moves each in one copy.
struct PageLayout {
    explicit PageLayout(const MemoryLayout& layout);

    size_t page_bytes(Pool pool) const;
    // Pages are allocated a few at a time. This is how many come next, after `n_pages`.
    size_t next_pages(Pool pool, size_t n_pages) const;

    std::vector<Cache> caches;
    ByPool<size_t> slot_bytes{};
};

class DevicePages final : public PageStore {
public:
    DevicePages(Heap& heap, const MemoryLayout& layout);

    void add_page(Pool pool) override;
    void copy_page(Pool pool, PageId from, PageId to) override;
    void zero_page(Pool pool, PageId page) override;
    void release_pages() override;
    void read_slot(Pool pool, PageId page, int slot, std::byte* out) const override;
    void write_slot(Pool pool, PageId page, int slot, const std::byte* in) override;

    // Changes are made in batches. This finishes them, and must come before any kernel touches a page.
    void flush();

    bool has(Pool pool) const { return layout_.slot_bytes[pool] > 0; }
    const Cache& cache(int index) const { return layout_.caches[index]; }
    Address address(Pool pool, PageId page, int slot = 0) const {
        return pages_[pool][page] + slot * layout_.slot_bytes[pool];
    }

private:
    // Slots are mostly read in order, and a wait for each would take longer than the copy. So the next come too.
    struct ReadAhead {
        Address start = 0;
        std::vector<std::byte> bytes;

        std::byte* find(Address slot) { return slot - start < bytes.size() ? &bytes[slot - start] : nullptr; }
    };

    // Calls move(offset in the device's slot, offset in the common form, count) for each stretch of bytes.
    void for_each_stretch(Pool pool, auto move) const;

    Heap& heap_;
    const PageLayout layout_;
    std::vector<Allocation> slabs_;
    ByPool<std::vector<Address>> pages_;
    ByPool<size_t> n_added_{};
    mutable Transfer transfer_;
    mutable ByPool<ReadAhead> read_ahead_;
    std::vector<std::byte> slot_;
};

} // namespace llama::gpu
