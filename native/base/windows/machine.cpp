#include "base/machine.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "base/thread_pool.h"
#include "base/windows/api.h"

namespace llama {
namespace {

// It lists the cores of this thread's group of processors, which has at most 64 hardware threads.
int cores_in_affinity_mask() {
    std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(1024);
    DWORD size = parts.size() * sizeof parts[0];
    DWORD_PTR mask, system_mask;
    if (!GetLogicalProcessorInformation(parts.data(), &size) ||
        !GetProcessAffinityMask(GetCurrentProcess(), &mask, &system_mask)) {
        return static_cast<int>(std::thread::hardware_concurrency());
    }
    parts.resize(size / sizeof parts[0]);
    // A process that spans several groups has no mask.
    return static_cast<int>(std::ranges::count_if(parts, [&](const auto& part) {
        return part.Relationship == RelationProcessorCore && (mask == 0 || (part.ProcessorMask & mask) != 0);
    }));
}

std::optional<MEMORYSTATUSEX> memory_status() {
    MEMORYSTATUSEX status{};
    status.dwLength = sizeof status;
    return GlobalMemoryStatusEx(&status) ? std::optional(status) : std::nullopt;
}

} // namespace

std::string cpu_name() {
    wchar_t name[256];
    DWORD size = sizeof name;
    if (RegGetValueW(HKEY_LOCAL_MACHINE, LR"(HARDWARE\DESCRIPTION\System\CentralProcessor\0)", L"ProcessorNameString",
                     RRF_RT_REG_SZ, nullptr, name, &size) != ERROR_SUCCESS) {
        return "CPU";
    }
    const std::string padded = windows::narrow(name);
    const size_t start = padded.find_first_not_of(' ');
    return start == std::string::npos ? "CPU" : padded.substr(start, padded.find_last_not_of(' ') + 1 - start);
}

int usable_cores() { return std::clamp(cores_in_affinity_mask(), 1, ThreadPool::max_threads); }

uint64_t total_memory() {
    const auto status = memory_status();
    return status ? status->ullTotalPhys : 0;
}

// The "page file" is what the process may still commit, in memory and on disk together.
std::optional<uint64_t> usable_memory(bool with_swap) {
    const auto status = memory_status();
    if (!status) return std::nullopt;
    return with_swap ? status->ullAvailPageFile : std::min(status->ullAvailPhys, status->ullAvailPageFile);
}

} // namespace llama
