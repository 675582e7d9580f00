#pragma once

#include <algorithm>
#include <exception>
#include <functional>
#include <vector>

#include "base/thread_pool.h"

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
            std::vector<std::exception_ptr> errors(std::min(between_polls, n_tasks - first));
            pool.for_each(static_cast<int>(errors.size()), [&](int task, int) {
                try {
                    body(static_cast<int>(first) + task);
                } catch (...) {
                    errors[task] = std::current_exception();
                }
            });
            for (const std::exception_ptr& error : errors) {
                if (error) std::rethrow_exception(error);
            }
        }
    }
};

} // namespace llama
