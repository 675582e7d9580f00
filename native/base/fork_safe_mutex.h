#pragma once

#include <pthread.h>

#include <mutex>

namespace llama {

// The one process-wide mutex of each Purpose. A fork waits for it, so a child never finds it held by a thread that
// it lacks. No code may hold two of them at once.
template <class Purpose>
std::mutex& fork_safe_mutex() {
    static std::mutex mutex;
    [[maybe_unused]] static const int hooked =
        pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
    return mutex;
}

} // namespace llama
