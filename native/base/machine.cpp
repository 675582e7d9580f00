#include "base/machine.h"

#ifdef __linux__
#include <sched.h>
#endif

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <set>
#include <thread>

#include "base/concat.h"
#include "base/thread_pool.h"

namespace llama {
namespace {

// The rest of a file's first line that starts with `label`.
std::string read_line(const std::string& path, const std::string& label = "") {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
        if (line.starts_with(label)) return line.substr(label.size());
    }
    return "";
}

// "max", "-1" and a missing file all mean that there is no limit.
std::optional<double> positive_number(const std::string& text) {
    const double value = static_cast<double>(std::strtoll(text.c_str(), nullptr, 10));
    return value > 0 ? std::optional(value) : std::nullopt;
}

std::optional<double> ratio(const std::string& quota, const std::string& period) {
    const auto numerator = positive_number(quota), denominator = positive_number(period);
    return numerator && denominator ? std::optional(*numerator / *denominator) : std::nullopt;
}

void tighten(std::optional<double>& limit, std::optional<double> other) {
    if (other && (!limit || *other < *limit)) limit = other;
}

void read_limits(const std::string& folder, ControlGroupLimits& limits) {
    const std::string cpu_max = read_line(folder + "/cpu.max");
    tighten(limits.cores, ratio(cpu_max, cpu_max.substr(cpu_max.find(' ') + 1)));
    tighten(limits.cores, ratio(read_line(folder + "/cpu.cfs_quota_us"), read_line(folder + "/cpu.cfs_period_us")));
    for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
        const auto limit = positive_number(read_line(folder + name));
        if (!limit) continue;
        const std::string taken =
            read_line(folder + "/memory.stat", "anon ") + read_line(folder + "/memory.stat", "total_rss ");
        tighten(limits.memory_left, std::max(*limit - positive_number(taken).value_or(0), 0.0));
    }
}

int cores_in_affinity_mask() {
#ifdef __linux__
    cpu_set_t mask;
    if (sched_getaffinity(0, sizeof mask, &mask) == 0) {
        // A core's hardware threads share its multipliers, so they count once.
        std::set<std::string> cores;
        for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
            if (!CPU_ISSET(cpu, &mask)) continue;
            const auto siblings =
                read_line(concat("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"));
            cores.insert(siblings.empty() ? concat(cpu) : siblings);
        }
        return static_cast<int>(cores.size());
    }
#endif
    return static_cast<int>(std::thread::hardware_concurrency());
}

} // namespace

std::string cpu_name() {
    const std::string line = read_line("/proc/cpuinfo", "model name");
    const size_t start = line.find_first_not_of("\t :");
    return start == std::string::npos ? "CPU" : line.substr(start);
}

ControlGroupLimits control_group_limits(const std::string& membership_file, const std::string& mount) {
    ControlGroupLimits limits;
    std::ifstream file(membership_file);
    // Each line is "id:controllers:path", with no controllers in version 2.
    for (std::string line; std::getline(file, line);) {
        const size_t first = line.find(':'), second = line.find(':', first + 1);
        if (second == std::string::npos) continue;
        const std::string controllers = line.substr(first + 1, second - first - 1);
        // A container mounts its own group as the root, so the walk goes all the way up.
        std::string path = line.substr(second + 1);
        for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
            path.resize(end);
            read_limits(concat(mount, "/", controllers, path), limits);
        }
    }
    return limits;
}

int usable_cores() {
    std::optional<double> cores = control_group_limits().cores;
    tighten(cores, cores_in_affinity_mask());
    return std::clamp(static_cast<int>(std::lround(*cores)), 1, ThreadPool::max_threads);
}

std::optional<uint64_t> usable_memory(bool with_swap) {
    const auto kib = [](const char* label) { return positive_number(read_line("/proc/meminfo", label)); };
    std::optional<double> bytes = control_group_limits().memory_left;
    if (const auto available = kib("MemAvailable:")) tighten(bytes, *available * 1024);
    if (!bytes) return std::nullopt;
    return static_cast<uint64_t>(*bytes + (with_swap ? kib("SwapFree:").value_or(0) * 1024 : 0));
}

} // namespace llama
