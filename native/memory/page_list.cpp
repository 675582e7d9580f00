#include "memory/page_list.h"

#include "base/arithmetic.h"

namespace llama {

PageList::PageList(const PageList& other) : pool_(other.pool_), pages_(other.pages_) {
    for (const PageId page : pages_) {
        if (page != absent) pool_->share(page);
    }
}

PageList& PageList::operator=(PageList other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(pages_, other.pages_);
    return *this;
}

void PageList::claim(PagePool& pool, int begin, int end) {
    if (!pool || begin >= end) return;
    pool_ = &pool;
    const int n_pages = divide_up(end, page_slots);
    if (std::ssize(pages_) < n_pages) pages_.resize(n_pages, absent);
    for (int i = begin / page_slots; i < n_pages; ++i) {
        if (pages_[i] == absent) pages_[i] = pool.take();
        pool.make_private(pages_[i]);
    }
}

void PageList::keep(int begin, int end) noexcept {
    const int first = begin / page_slots, n_pages = divide_up(end, page_slots);
    for (int i = 0; i < std::ssize(pages_); ++i) {
        if ((i < first || i >= n_pages) && pages_[i] != absent) pool_->drop(std::exchange(pages_[i], absent));
    }
    if (std::ssize(pages_) > n_pages) pages_.resize(n_pages);
}

void PageList::adopt(PagePool& pool, int index, PageId page) {
    pool_ = &pool;
    pages_.resize(index + 1, absent);
    pool.share(pages_.back() = page);
}

} // namespace llama
