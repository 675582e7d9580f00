// What this process may use of the machine that it runs on.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

namespace llama {

std::string cpu_name();

// Physical cores in the affinity mask, capped by the control group's quota.
int usable_cores();
// For rearranging weights, which memory's speed bounds before a large machine's cores do.
inline int copying_threads() { return std::min(usable_cores(), 16); }

// The machine's, or 0 if unknown.
uint64_t total_memory();

// How many more bytes the process could keep, in the machine and in its control group. Cached files do not count as
// taken. Empty if unknown.
std::optional<uint64_t> usable_memory(bool with_swap = false);

struct ControlGroupLimits {
    std::optional<double> cores;
    std::optional<double> memory_left; // bytes
    std::optional<double> swap_left;
};

// The tightest limits on the process's groups and their ancestors, in version 1 or 2.
ControlGroupLimits control_group_limits(const std::string& membership_file = "/proc/self/cgroup",
                                        const std::string& mount = "/sys/fs/cgroup");

} // namespace llama
