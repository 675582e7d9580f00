#include "backends/gpu/heap.h"

#include "base/arithmetic.h"
#include "base/error.h"

namespace llama::gpu {

Allocation::~Allocation() {
    if (charged_to_) *charged_to_ -= size_;
}

Allocation& Allocation::operator=(Allocation&& other) noexcept {
    std::swap(memory_, other.memory_);
    std::swap(size_, other.size_);
    std::swap(owner_, other.owner_);
    std::swap(charged_to_, other.charged_to_);
    return *this;
}

// A child either lacks pinned memory, or shares it with its parent.
std::byte* Allocation::host() const {
    if (!memory_) return nullptr;
    if (owner_ != getpid()) fail(Status::backend, "the GPU cannot be used after a fork: start the process with spawn");
    return memory_->host;
}

Allocation Heap::allocate(size_t bytes, Place place, const char* purpose) {
    constexpr size_t mebibyte = size_t{1} << 20;
    Allocation allocation;
    if (bytes == 0) return allocation;
    try {
        if (bytes > traits_.max_allocation) {
            fail(Status::device_memory, "the device allows ", traits_.max_allocation / mebibyte, " MiB in one piece");
        }
        allocation.size_ = bytes;
        allocation.owner_ = getpid();
        if (place == Place::device) {
            allocation.charged_to_ = &used_;
            if (const size_t used = used_.fetch_add(bytes); budget_ > 0 && used + bytes > budget_) {
                fail(Status::device_memory, used / mebibyte, " MiB of its budget of ", budget_ / mebibyte,
                     " MiB is in use");
            }
        }
        allocation.memory_ = device_->allocate(bytes, place);
    } catch (const Error& error) {
        fail(error.status(), name_, " cannot allocate ", divide_up(bytes, mebibyte), " MiB for ", purpose, ": ",
             error.what());
    }
    return allocation;
}

} // namespace llama::gpu
