#pragma once

#include <unistd.h>

#include <functional>
#include <future>
#include <memory>

namespace llama::gpu {

// A thread that does jobs in the order in which they are posted. Those that have not begun end with it.
class Courier {
public:
    Courier();
    ~Courier();

    std::future<void> post(std::function<void()> job);

private:
    struct Desk;

    std::unique_ptr<Desk> desk_;
    const pid_t owner_ = getpid();
};

} // namespace llama::gpu
