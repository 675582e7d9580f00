#pragma once

#include <span>
#include <utility>
#include <vector>

#include "memory/page_pool.h"

namespace llama {

// The pages that hold a sequence's slots in one pool, in order. It behaves as a value: a copy shares the pages, and
// claim() copies those that are about to be written.
class PageList {
public:
    static constexpr PageId absent = -1;

    PageList() = default;
    PageList(const PageList& other);
    PageList(PageList&& other) noexcept : pool_(other.pool_), pages_(std::exchange(other.pages_, {})) {}
    PageList& operator=(PageList other) noexcept;
    ~PageList() { keep(0, 0); }

    std::span<const PageId> ids() const { return pages_; }
    bool operator==(const PageList& other) const { return pages_ == other.pages_; }

    // Makes slots [begin, end) writable, and leaves what they hold. Does nothing in a pool that is not in use.
    void claim(PagePool& pool, int begin, int end);
    // Lets go of the pages that hold none of these slots.
    void keep(int begin, int end) noexcept;
    // Shares a page, at an index beyond those so far.
    void adopt(PagePool& pool, int index, PageId page);

    void read(int slot, std::byte* out) const { pool_->read(pages_[slot / page_slots], slot % page_slots, out); }
    void write(int slot, const std::byte* in) { pool_->write(pages_[slot / page_slots], slot % page_slots, in); }

private:
    PagePool* pool_ = nullptr;
    std::vector<PageId> pages_;
};

} // namespace llama
