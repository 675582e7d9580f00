#include "base/pages.h"

#include <sys/mman.h>

namespace llama {

std::byte* allocate_pages(size_t size) {
    void* const start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
    madvise(start, size, MADV_HUGEPAGE);
#endif
    return static_cast<std::byte*>(start);
}

void free_pages(std::byte* start, size_t size) { munmap(start, size); }

bool lock_pages(std::byte* start, size_t size) { return mlock(start, size) == 0; }

} // namespace llama
