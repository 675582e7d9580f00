#include "base/buffer.h"

#include <algorithm>
#include <atomic>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/pages.h"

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
    data_ = can_spare(size) ? allocate_pages(size) : nullptr;
    if (!data_) {
        fail(Status::out_of_memory, "out of memory: cannot allocate ", divide_up(size, size_t{1} << 20), " MiB for ",
             purpose);
    }
    size_ = size;
}

bool Buffer::lock() const { return data_ && lock_pages(data_, size_); }

Buffer::~Buffer() {
    if (data_) free_pages(data_, size_);
}

} // namespace llama
