#include "base/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/machine.h"

namespace llama {

namespace {

// The system grants memory that it does not have, and kills the process when it is touched. So ask what is left,
// which is slow enough to do only once for each stretch of allocations.
bool can_spare(size_t size) {
    constexpr size_t stretch = size_t{32} << 20;
    static std::atomic<size_t> since_asking = 0;
    if (size < stretch && (since_asking += size) < stretch) return true;
    const auto usable = usable_memory(true);
    if (usable && *usable - std::min<uint64_t>(*usable, stretch) < size) return false;
    since_asking = 0;
    return true;
}

} // namespace

Buffer::Buffer(size_t size, const char* purpose) {
    if (size == 0) return;
    void* const start =
        can_spare(size) ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : MAP_FAILED;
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

bool Buffer::lock() const { return data_ && mlock(data_, size_) == 0; }

Buffer::~Buffer() {
    if (data_) munmap(data_, size_);
}

} // namespace llama
