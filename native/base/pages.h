// Memory straight from the system. Buffer is what owns it.
#pragma once

#include <cstddef>

namespace llama {

// Zeroed, or null if the system refuses.
std::byte* allocate_pages(size_t size);
void free_pages(std::byte* start, size_t size);

// Keeps them out of swap. False if the system refuses.
bool lock_pages(std::byte* start, size_t size);

} // namespace llama
