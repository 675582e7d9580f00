#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

namespace llama {

// Runs loops on several threads, the caller's among them.
//
// Each thread starts on its own stretch of the loop, which keeps its reads sequential, and then helps with the
// others'. A loop ends when its tasks are done, not when every thread has turned up, so a thread that is asleep or
// has lost its core holds nobody back.
class ThreadPool {
public:
    static constexpr int max_threads = 1024;

    explicit ThreadPool(int n_threads);
    ~ThreadPool();

    int size() const { return n_threads_; }
    // In a forked child the pool still works, but on the calling thread alone.
    bool lost_to_fork() const;

    // Calls body(task, thread) for each task in [0, n_tasks). The body must not throw.
    template <class Body>
    void for_each(int n_tasks, const Body& body) {
        if (n_tasks <= 1 || n_threads_ == 1) {
            for (int task = 0; task < n_tasks; ++task) body(task, 0);
            return;
        }
        run(n_tasks, &body,
            [](const void* closure, int task, int thread) { (*static_cast<const Body*>(closure))(task, thread); });
    }

private:
    using Call = void (*)(const void* closure, int task, int thread);
    static constexpr size_t cache_line = 128; // two of x86's, which it fetches in pairs

    struct alignas(cache_line) Stretch {
        std::atomic<int> next{0};
        int end = 0;
    };

    void run(int n_tasks, const void* closure, Call call);
    void take_tasks(int thread);
    void serve(int thread);
    uint64_t await_loop_after(uint64_t loop);
    void stop();

    const int n_threads_;
    const int process_;
    const std::unique_ptr<Stretch[]> stretches_;
    std::vector<std::thread> workers_;

    // The loop's number, whether workers may still join it, and how many are in it.
    alignas(cache_line) std::atomic<uint64_t> state_{0};
    const void* closure_ = nullptr;
    Call call_ = nullptr;

    alignas(cache_line) std::atomic<int> sleepers_{0};
    std::atomic<int> alarm_{0};
};

} // namespace llama
