#pragma once

#include <exception>
#include <vector>

#include "base/thread_pool.h"

namespace llama {

// ThreadPool::for_each, for a body that may throw. Throws what the earliest failing task threw.
void for_each_fallible(ThreadPool& pool, size_t n_tasks, const auto& body) {
    std::vector<std::exception_ptr> errors(n_tasks);
    pool.for_each(static_cast<int>(n_tasks), [&](int task, int thread) {
        try {
            body(static_cast<size_t>(task), thread);
        } catch (...) {
            errors[task] = std::current_exception();
        }
    });
    for (const std::exception_ptr& error : errors) {
        if (error) std::rethrow_exception(error);
    }
}

} // namespace llama
