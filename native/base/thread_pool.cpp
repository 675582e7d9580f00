#include "base/thread_pool.h"

#include <unistd.h>

#include <system_error>

#include "base/clock.h"
#include "base/error.h"

namespace llama {
namespace {

// The fields of the pool's state.
constexpr uint64_t members = 0xffff;
constexpr uint64_t joinable = 1 << 16;
constexpr uint64_t stopping = 1 << 17;
constexpr uint64_t one_loop = 1 << 18;

// Long enough to bridge the sampling between two tokens.
constexpr int64_t sleep_after_us = 1000;

// Waits a moment: at first on the core, later offering it to any thread that has work.
class Spinner {
public:
    void spin() {
        if (++turns_ > patient_turns) return std::this_thread::yield();
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("yield");
#endif
    }

    bool tired() {
        if (turns_ <= patient_turns) return false;
        if (deadline_ == 0) deadline_ = now_us() + sleep_after_us;
        return now_us() > deadline_;
    }

private:
    static constexpr int64_t patient_turns = 1000;
    int64_t turns_ = 0;
    int64_t deadline_ = 0;
};

int checked_count(int n_threads) {
    if (n_threads < 1 || n_threads > ThreadPool::max_threads) {
        fail(Status::invalid_argument, "the thread count must be 1 to ", ThreadPool::max_threads, ", not ", n_threads);
    }
    return n_threads;
}

} // namespace

ThreadPool::ThreadPool(int n_threads)
    : n_threads_(checked_count(n_threads)), process_(getpid()), stretches_(new Stretch[n_threads]) {
    workers_.reserve(n_threads - 1);
    try {
        for (int thread = 1; thread < n_threads; ++thread) workers_.emplace_back(&ThreadPool::serve, this, thread);
    } catch (const std::exception& error) {
        stop();
        fail(Status::out_of_memory, "cannot start ", n_threads, " threads: ", error.what());
    }
}

ThreadPool::~ThreadPool() { stop(); }

bool ThreadPool::lost_to_fork() const { return getpid() != process_; }

void ThreadPool::stop() {
    state_ += one_loop | stopping;
    ++alarm_;
    alarm_.notify_all();
    for (std::thread& worker : workers_) {
        if (!lost_to_fork()) {
            worker.join();
        } else {
            // A forked child has the handles but not the threads, so it may neither join nor detach them.
            std::construct_at(&worker);
        }
    }
}

void ThreadPool::run(int n_tasks, const void* closure, Call call) {
    for (int thread = 0; thread < n_threads_; ++thread) {
        const auto boundary = [&](int64_t t) { return static_cast<int>(n_tasks * t / n_threads_); };
        stretches_[thread].next.store(boundary(thread), std::memory_order_relaxed);
        stretches_[thread].end = boundary(thread + 1);
    }
    closure_ = closure;
    call_ = call;
    state_ += one_loop | joinable;
    if (sleepers_ > 0) {
        ++alarm_;
        alarm_.notify_all();
    }

    take_tasks(0);

    uint64_t state = state_ -= joinable;
    for (Spinner spinner; state & members; state = state_) spinner.spin();
}

void ThreadPool::take_tasks(int thread) {
    const void* const closure = closure_;
    const Call call = call_;
    for (int i = 0; i < n_threads_; ++i) {
        Stretch& stretch = stretches_[(thread + i) % n_threads_];
        while (stretch.next.load(std::memory_order_relaxed) < stretch.end) {
            const int task = stretch.next.fetch_add(1, std::memory_order_relaxed);
            if (task < stretch.end) call(closure, task, thread);
        }
    }
}

uint64_t ThreadPool::await_loop_after(uint64_t loop) {
    for (Spinner spinner;; spinner.spin()) {
        if (const uint64_t state = state_; state / one_loop != loop) return state;
        if (!spinner.tired()) continue;
        ++sleepers_;
        const int alarm = alarm_;
        if (state_ / one_loop == loop) alarm_.wait(alarm);
        --sleepers_;
    }
}

void ThreadPool::serve(int thread) {
    for (uint64_t state = 0; !(state & stopping);) {
        state = await_loop_after(state / one_loop);
        while (state & joinable) {
            if (!state_.compare_exchange_weak(state, state + 1)) continue;
            take_tasks(thread);
            --state_;
            break;
        }
    }
}

} // namespace llama
