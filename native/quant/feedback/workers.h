#pragma once

#include <algorithm>
#include <functional>

#include "base/fallible_loop.h"

namespace llama {

// Threads for long work that may fail or be cancelled.
struct Workers {
    ThreadPool pool;
    std::function<void()> poll; // throws to cancel

    // Calls body(task) for each, polling now and then. Throws what the earliest failing task threw.
    void for_each(size_t n_tasks, const auto& body) {
        const size_t between_polls = 32 * static_cast<size_t>(pool.size());
        for (size_t first = 0; first < n_tasks; first += between_polls) {
            poll();
            for_each_fallible(pool, std::min(between_polls, n_tasks - first),
                              [&](size_t task, int) { body(static_cast<int>(first + task)); });
        }
    }
};

} // namespace llama
