// The library maps its files, weights and caches, and AddressSanitizer watches only the heap. So the linker sends its
// calls here, where each mapping becomes an allocation of its exact size.
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include <sys/mman.h>
#include <unistd.h>

extern "C" {

void* __wrap_mmap64(void*, size_t size, int, int, int file, off_t offset) {
    constexpr size_t page_size = 4096, largest = size_t{64} << 20; // More would only be slow.
    void* start;
    if (size > largest || posix_memalign(&start, page_size, size) != 0) return errno = ENOMEM, MAP_FAILED;
    if (file < 0 || pread(file, start, size, offset) < 0) std::memset(start, 0, size);
    return start;
}

int __wrap_munmap(void* start, size_t) { return std::free(start), 0; }
int __wrap_madvise(void*, size_t, int) { return 0; }
}
