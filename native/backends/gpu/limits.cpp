#include "backends/gpu/limits.h"

#include <numeric>

#include "backends/gpu/executor.h"
#include "base/clock.h"

namespace llama::gpu {
namespace {

constexpr int n_timed_runs = 4;

double time_copies(Heap& heap, size_t bytes, int count) {
    const Allocation both = heap.allocate(2 * bytes, Place::device, "measuring");
    Transfer transfer(heap, 0);
    return least_seconds_for(n_timed_runs, [&] {
        for (int i = 0; i < count; ++i) transfer.copy(both.address(), both.address() + bytes, bytes);
        transfer.flush();
    });
}

double time_products(Heap& heap, ThreadPool& threads, int size, int count) {
    std::vector<uint16_t> halves(static_cast<size_t>(size) * size);
    for (size_t i = 0; i < halves.size(); ++i) halves[i] = (i * 0x9e3779b9 >> 16 & 0x83ff) | 0x2000;
    const Weight matrix{"", Type::f16, size, size, 1, reinterpret_cast<const std::byte*>(halves.data())};
    Graph graph;
    const Value in = graph.add(op::Input{&matrix, 1, {}}, size);
    for (int i = 0; i < count; ++i) graph.add_product({in, {{{&matrix}}}});

    const Weights weights(heap, graph, {});
    DevicePages pages(heap, graph.memory);
    GpuExecutor executor(heap, graph, weights, pages, size);
    std::vector<int32_t> tokens(size);
    std::iota(tokens.begin(), tokens.end(), 0);
    const Run run{.first_row = 0, .n_rows = size, .first_slot = 0};
    return least_seconds_for(
        n_timed_runs, [&] { executor.run({tokens, tokens.data(), nullptr, {&run, 1}, {}, nullptr, threads, [] {}}); });
}

} // namespace

// Devices differ by a factor of a hundred thousand, so the work grows until it takes long enough.
Limits measure_limits(Heap& heap, ThreadPool& threads) {
    constexpr int count = 8;
    constexpr double long_enough = 0.02;
    Limits limits{};
    for (size_t bytes = size_t{2} << 20; bytes <= size_t{128} << 20; bytes *= 4) {
        const double seconds = time_copies(heap, bytes, count);
        limits.bytes = 2.0 * count * static_cast<double>(bytes) / seconds;
        if (seconds > long_enough) break;
    }
    for (int size = 128; size <= 4096; size *= 2) {
        const double seconds = time_products(heap, threads, size, count);
        limits.integer_multiply_adds = limits.float_multiply_adds = 1.0 * count * size * size * size / seconds;
        if (seconds > long_enough) break;
    }
    return limits;
}

UploadRates measure_uploads(Heap& heap, size_t bytes) {
    bytes = std::max(std::min(bytes, heap.traits().max_allocation) / alignment, size_t{1}) * alignment;
    const Allocation target = heap.allocate(bytes, Place::device, "measuring");
    const std::vector<std::byte> source(bytes, std::byte{1});
    Transfer transfer(heap, bytes);
    const auto rate_of = [&](auto stage) {
        return static_cast<double>(bytes) / least_seconds_for(n_timed_runs, [&] {
                   stage();
                   transfer.flush();
               });
    };
    // This goes first, so that the pinned pages have been written to when they are timed alone.
    const double pageable = rate_of([&] { transfer.write(target.address(), source); });
    return {rate_of([&] { transfer.prepare(target.address(), bytes); }), pageable};
}

} // namespace llama::gpu
