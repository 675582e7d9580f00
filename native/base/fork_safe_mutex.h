#pragma once

#ifndef _WIN32
#include <pthread.h>
#endif

#include <mutex>

namespace llama {

// The one process-wide mutex of each Purpose. A fork waits for it, so a child never finds it held by a thread that
// it lacks. No code may hold two of them at once.
template <class Purpose>
std::mutex& fork_safe_mutex() {
    static std::mutex mutex;
#ifndef _WIN32
    [[maybe_unused]] static const int hooked =
        pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
#endif
    return mutex;
}

} // namespace llama
