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
    PagePool(PageStore& store, Pool pool) : store_(&store), pool_(pool) {}

    // False for a pool that the model does not use.
    explicit operator bool() const { return store_; }

    PageId take();
    void share(PageId page) { ++users_[page]; }
    void drop(PageId page);
    // Before writing: replaces a shared page with a copy.
    void make_private(PageId& page);
    // Once the store has released every page.
    void forget();

private:
    PageStore* store_ = nullptr;
    Pool pool_ = {};
    std::vector<int> users_;
    std::vector<PageId> free_;
};

} // namespace llama
