#include "backends/gpu/hosted/courier.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <tuple>

namespace llama::gpu {

struct Courier::Desk {
    void serve() {
        for (std::unique_lock lock(mutex);; lock.lock()) {
            changed.wait(lock, [this] { return is_closed || !jobs.empty(); });
            if (is_closed) return;
            std::packaged_task<void()> job = std::move(jobs.front());
            jobs.pop_front();
            lock.unlock();
            job();
        }
    }

    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::packaged_task<void()>> jobs;
    bool is_closed = false;
    std::thread thread{&Desk::serve, this};
};

Courier::Courier() : desk_(std::make_unique<Desk>()) {}

Courier::~Courier() {
    // A forked child has no thread to join, and its copy of the mutex may be held.
    if (getpid() != owner_) {
        std::ignore = desk_.release();
        return;
    }
    {
        const std::lock_guard lock(desk_->mutex);
        desk_->is_closed = true;
    }
    desk_->changed.notify_one();
    desk_->thread.join();
}

std::future<void> Courier::post(std::function<void()> job) {
    const std::lock_guard lock(desk_->mutex);
    desk_->changed.notify_one();
    return desk_->jobs.emplace_back(std::move(job)).get_future();
}

} // namespace llama::gpu
