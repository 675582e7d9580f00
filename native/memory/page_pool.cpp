#include "memory/page_pool.h"

#include <utility>

namespace llama {

PageId PagePool::take() {
    if (free_.empty()) {
        make_room(users_, users_.size() + 1);
        make_room(free_, users_.size() + 1);
        store_->add_page(pool_);
        free_.push_back(static_cast<PageId>(users_.size()));
        users_.push_back(0);
    }
    const PageId id = free_.back();
    free_.pop_back();
    users_[id] = 1;
    return id;
}

void PagePool::drop(PageId page) {
    if (--users_[page] == 0) free_.push_back(page);
}

void PagePool::make_private(PageId& page) {
    if (users_[page] == 1) return;
    const PageId own = take();
    try {
        store_->copy_page(pool_, page, own);
    } catch (...) {
        drop(own);
        throw;
    }
    drop(std::exchange(page, own));
}

void PagePool::forget() {
    users_.clear();
    free_.clear();
}

} // namespace llama
