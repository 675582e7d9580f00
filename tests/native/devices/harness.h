// What the tests of a plug-in share. They load it by its path, without the rest of the library.
#pragma once

#include <dlfcn.h>

#include <cstdio>
#include <numeric>

#include "../check.h"
#include "backends/gpu/device.h"
#include "backends/gpu/kernels/arguments.h"

namespace llama::test {

// Meson counts a test that exits with this as skipped.
inline constexpr int skipped = 77;

template <class Symbol>
Symbol* symbol_of(const char* path, const char* name) {
    void* const module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    CHECK(module, dlerror());
    void* const symbol = dlsym(module, name);
    CHECK(symbol, name);
    return reinterpret_cast<Symbol*>(symbol);
}

// Gives the number that failed.
inline int run_cases(const std::string& device) {
    int failed = 0;
    for (const auto& [name, body] : cases) {
        try {
            body();
        } catch (const std::exception& error) {
            std::printf("FAILED %s: %s\n", name, error.what());
            ++failed;
        }
    }
    std::printf("%s: %zu passed, %d failed\n", device.c_str(), cases.size() - failed, failed);
    return failed;
}

template <class Action>
void check_refused(std::string_view words, Action action) {
    std::string message = "nothing was thrown";
    try {
        action();
    } catch (const Error& error) {
        const bool is_shortage = words.ends_with("out of memory");
        CHECK(error.status() == (is_shortage ? Status::device_memory : Status::backend), error.what());
        message = error.what();
    }
    CHECK(message.find(words) != message.npos, message);
}

// A row of words in a device's memory, or in the host's.
struct Words {
    static constexpr uint32_t count = 1 << 16;
    static constexpr size_t bytes = count * sizeof(uint32_t);

    Words(gpu::Device& device, gpu::Place place) : memory(device.allocate(bytes, place)) {}

    uint32_t* begin() const { return reinterpret_cast<uint32_t*>(memory->host); }
    void count_from(uint32_t first) const { std::iota(begin(), begin() + count, first); }
    void check_counts_from(uint32_t first) const {
        for (uint32_t i = 0; i < count; ++i) CHECK(begin()[i] == first + i, "word ", i, " is ", begin()[i]);
    }

    std::unique_ptr<gpu::Memory> memory;
};

inline gpu::Launch copying(gpu::Address from, gpu::Address to) {
    constexpr uint32_t n_groups = 16;
    const gpu::CopyArguments arguments = {from, to, Words::bytes / 16, n_groups * gpu::group_threads};
    const auto bytes = std::as_bytes(std::span(&arguments, 1));
    return {.kernel = "copy_cells", .groups = {n_groups, 1, 1}, .arguments = {bytes.begin(), bytes.end()}};
}

inline gpu::Launch copying(const Words& from, const Words& to) {
    return copying(from.memory->address, to.memory->address);
}

inline void run(gpu::Queue& queue, gpu::Recording& recording) {
    queue.submit(recording);
    queue.wait();
}

inline void run(gpu::Queue& queue, const gpu::Launch& launch) { run(queue, *queue.record({&launch, 1})); }

} // namespace llama::test
