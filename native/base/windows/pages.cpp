#include "base/pages.h"

#include "base/windows/api.h"

namespace llama {

std::byte* allocate_pages(size_t size) {
    return static_cast<std::byte*>(VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE));
}

void free_pages(std::byte* start, size_t) { VirtualFree(start, 0, MEM_RELEASE); }

bool lock_pages(std::byte* start, size_t size) {
    if (VirtualLock(start, size)) return true;
    // A process may lock no more than the least size of its working set, which starts small.
    const HANDLE process = GetCurrentProcess();
    SIZE_T least, most;
    return GetProcessWorkingSetSize(process, &least, &most) &&
           SetProcessWorkingSetSize(process, least + size, most + size) && VirtualLock(start, size);
}

} // namespace llama
