#pragma once

#include <vector>

#include "graph/backend.h"

namespace llama {

// So that a later push_back cannot throw.
template <class T>
void make_room(std::vector<T>& items, size_t count) {
    if (items.capacity() < count) items.reserve(2 * count);
}

// Counts the users of one pool's pages, and keeps the unused ones for reuse.
class PagePool {
public:
    PagePool() = default;
    PagePool(PageStore& store, Pool pool, size_t slot_bytes) : store_(&store), pool_(pool), slot_bytes_(slot_bytes) {}

    // False for a pool that the model does not use.
    explicit operator bool() const { return slot_bytes_ > 0; }
    size_t slot_bytes() const { return slot_bytes_; }

    PageId take();
    void share(PageId page) { ++users_[page]; }
    void drop(PageId page);
    // Before writing: replaces a shared page with a copy.
    void make_private(PageId& page);
    // Once the store has released every page.
    void forget();

    void read(PageId page, int slot, std::byte* out) const { store_->read_slot(pool_, page, slot, out); }
    void write(PageId page, int slot, const std::byte* in) { store_->write_slot(pool_, page, slot, in); }

private:
    PageStore* store_ = nullptr;
    Pool pool_ = {};
    size_t slot_bytes_ = 0;
    std::vector<int> users_;
    std::vector<PageId> free_;
};

} // namespace llama
