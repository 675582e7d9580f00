#pragma once

#include <cstddef>
#include <utility>

namespace llama {

// Zeroed, page-aligned memory straight from the system. It becomes resident as it is touched, and goes back at once
// when freed.
class Buffer {
public:
    Buffer() = default;
    // `purpose` names the memory in the error if there is none to be had.
    Buffer(size_t size, const char* purpose);
    ~Buffer();
    Buffer(Buffer&& other) noexcept { *this = std::move(other); }
    Buffer& operator=(Buffer&& other) noexcept {
        std::swap(data_, other.data_);
        std::swap(size_, other.size_);
        return *this;
    }

    size_t size() const { return size_; }
    std::byte* data() const { return data_; }
    template <class T>
    T* as() const {
        return reinterpret_cast<T*>(data_);
    }

    // Keeps it out of swap. False if it is empty, or the system refuses.
    bool lock() const;

    // For scratch memory: growing does not keep the contents.
    void grow_to(size_t size, const char* purpose) {
        if (size > size_) *this = Buffer(size, purpose);
    }

private:
    std::byte* data_ = nullptr;
    size_t size_ = 0;
};

} // namespace llama
