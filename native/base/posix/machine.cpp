#include "base/machine.h"

#ifdef __linux__
#include <sched.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif
#include <unistd.h>

#include <algorithm>
#include <array>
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
std::optional<double> whole_number(const std::string& text) {
    char* end = nullptr;
    const long long value = std::strtoll(text.c_str(), &end, 10);
    return end != text.c_str() && value >= 0 ? std::optional(static_cast<double>(value)) : std::nullopt;
}

std::optional<double> ratio(const std::string& quota, const std::string& period) {
    const auto numerator = whole_number(quota), denominator = whole_number(period);
    return numerator && denominator > 0 ? std::optional(*numerator / *denominator) : std::nullopt;
}

void tighten(std::optional<double>& limit, std::optional<double> other) {
    if (other && (!limit || *other < *limit)) limit = other;
}

void read_limits(const std::string& folder, ControlGroupLimits& limits) {
    const std::string cpu_max = read_line(folder + "/cpu.max");
    tighten(limits.cores, ratio(cpu_max, cpu_max.substr(cpu_max.find(' ') + 1)));
    tighten(limits.cores, ratio(read_line(folder + "/cpu.cfs_quota_us"), read_line(folder + "/cpu.cfs_period_us")));

    const auto number = [&](const char* file, const char* label = "") {
        return whole_number(read_line(folder + file, label));
    };
    const auto left = [](std::optional<double> limit, std::optional<double> taken) {
        return limit ? std::optional(std::max(*limit - taken.value_or(0), 0.0)) : std::nullopt;
    };
    tighten(limits.memory_left, left(number("/memory.max"), number("/memory.stat", "anon ")));
    tighten(limits.swap_left, left(number("/memory.swap.max"), number("/memory.swap.current")));
    // Version 1 limits memory, and memory and swap together.
    const auto memory = number("/memory.limit_in_bytes");
    tighten(limits.memory_left, left(memory, number("/memory.stat", "total_rss ")));
    if (memory < 0x1p62) {
        tighten(limits.swap_left,
                left(left(number("/memory.memsw.limit_in_bytes"), memory), number("/memory.stat", "total_swap ")));
    }
}

#ifdef __APPLE__
template <class Value>
std::optional<Value> system_value(const char* name) {
    Value value{};
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? std::optional(value) : std::nullopt;
}
#endif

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
#elif defined(__APPLE__)
    // Level 0 is the performance cores.
    for (const char* name : {"hw.perflevel0.physicalcpu", "hw.physicalcpu"}) {
        if (const auto count = system_value<int>(name)) return *count;
    }
#endif
    return static_cast<int>(std::thread::hardware_concurrency());
}

} // namespace

std::string cpu_name() {
#ifdef __APPLE__
    if (const auto name = system_value<std::array<char, 256>>("machdep.cpu.brand_string")) return name->data();
#endif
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

uint64_t total_memory() { return static_cast<uint64_t>(std::max(sysconf(_SC_PHYS_PAGES), 0L)) * sysconf(_SC_PAGESIZE); }

std::optional<uint64_t> usable_memory(bool with_swap) {
#ifdef __APPLE__
    // Its swap grows as it is needed.
    const auto percent_free = system_value<unsigned>("kern.memorystatus_level");
    if (percent_free && !with_swap) return total_memory() / 100 * *percent_free;
#endif
    ControlGroupLimits limits = control_group_limits();
    const auto kib = [](const char* label) { return whole_number(read_line("/proc/meminfo", label)); };
    if (const auto available = kib("MemAvailable:")) tighten(limits.memory_left, *available * 1024);
    tighten(limits.swap_left, with_swap ? kib("SwapFree:").value_or(0) * 1024 : 0);
    if (!limits.memory_left) return std::nullopt;
    return static_cast<uint64_t>(*limits.memory_left + *limits.swap_left);
}

} // namespace llama
