#include "base/buffer.h"

#include <sys/mman.h>

#include "base/arithmetic.h"
#include "base/error.h"

namespace llama {

Buffer::Buffer(size_t size, const char* purpose) {
    if (size == 0) return;
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        fail(Status::out_of_memory, "out of memory: cannot allocate ", divide_up(size, size_t{1} << 20), " MiB for ",
             purpose);
    }
#ifdef MADV_HUGEPAGE
    madvise(start, size, MADV_HUGEPAGE);
#endif
    data_ = static_cast<std::byte*>(start);
    size_ = size;
}

Buffer::~Buffer() {
    if (data_) munmap(data_, size_);
}

} // namespace llama
