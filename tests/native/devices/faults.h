#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

// What the faulty loader does in place of the real one.
struct Faults {
    int n_failing_allocations = 0;
    VkResult submit = VK_SUCCESS;
    VkResult wait = VK_SUCCESS; // given at once, while the work still runs
    bool hides_int64 = false;
    uint32_t last_queue = 0; // is set by each submit. The loader makes one queue seem like several
};
