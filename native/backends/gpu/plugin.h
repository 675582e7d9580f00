// What the plug-ins' devices and queues have in common.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "backends/gpu/device.h"
#include "base/arithmetic.h"
#include "base/error.h"

namespace llama::gpu {

inline constexpr size_t max_group_bytes = 32 * 1024; // that the shared kernels may ask of a device
inline constexpr size_t memory_alignment = 256;

// A system's driver has threads, which a forked child lacks, and globals, which may go before ours at exit.
class Lifetime {
public:
    // Once the system's driver is loaded, so that this hears of the exit before it does.
    static void begin() {
        owner_ = getpid();
        std::atexit([] { exiting_ = true; });
    }

    static bool over() { return exiting_ || getpid() != owner_; }

    static void require() {
        if (exiting_) fail(Status::backend, "the GPU cannot be used while the process exits");
        if (over()) fail(Status::backend, "the GPU cannot be used after a fork: start the process with spawn");
    }

private:
    static inline pid_t owner_ = 0;
    static inline std::atomic<bool> exiting_ = false;
};

// For a device without twins. A driver may answer a launch that is out of bounds with a crash.
inline void check_launch(const Launch& launch) {
    if (std::ranges::min(launch.groups) == 0 || std::ranges::max(launch.groups) > max_groups)
        fail(Status::backend, "the kernel ", launch.kernel, " cannot run as ", launch.groups[0], " x ",
             launch.groups[1], " x ", launch.groups[2], " groups");
    if (launch.arguments.size() > max_argument_bytes)
        fail(Status::backend, "the kernel ", launch.kernel, " cannot take ", launch.arguments.size(), " bytes");
    if (launch.threads != group_threads || launch.shared_bytes != 0)
        fail(Status::backend, "the kernel ", launch.kernel, " cannot change the shape of its groups");
}

// The arguments of many launches, for one buffer. A kernel may read max_argument_bytes from any offset.
struct PackedArguments {
    std::vector<std::byte> bytes;
    std::vector<uint32_t> offsets;

    explicit PackedArguments(std::span<const Launch> launches) {
        for (const Launch& launch : launches) {
            offsets.push_back(static_cast<uint32_t>(bytes.size()));
            bytes.insert(bytes.end(), launch.arguments.begin(), launch.arguments.end());
            bytes.resize(round_up(bytes.size(), memory_alignment));
        }
        bytes.resize(bytes.size() + max_argument_bytes);
    }
};

} // namespace llama::gpu
