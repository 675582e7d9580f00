#pragma once

#include <unistd.h>

#include <atomic>

#include "base/error.h"

namespace llama {

// The mutex of an object that threads share. A forked child lacks the thread that held it, and gets an error where
// it would have waited for ever.
class ObjectMutex {
public:
    void lock() {
        const int self = getpid();
        for (int holder = nobody; !process_.compare_exchange_strong(holder, self); holder = nobody) {
            if (holder != self) {
                fail(Status::invalid_argument,
                     "another thread was using the model when this process was forked: load it again");
            }
            process_.wait(self);
        }
    }

    void unlock() {
        process_ = nobody;
        process_.notify_one();
    }

private:
    static constexpr int nobody = 0;
    std::atomic<int> process_ = nobody; // of the thread that holds it
};

} // namespace llama
