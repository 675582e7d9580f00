#include "backends/cpu/limits.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/tiers.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/machine.h"

namespace llama::cpu {
namespace {

double tasks_per_second(ThreadPool& threads, int n_tasks, int tries, const auto& task) {
    return n_tasks / least_seconds_for(tries, [&] { threads.for_each(n_tasks, [&](int index, int) { task(index); }); });
}

double read_bandwidth(const Kernels& kernels, ThreadPool& threads) {
    constexpr size_t piece = size_t{1} << 20;
    const int n_pieces = static_cast<int>(std::clamp<uint64_t>(usable_memory().value_or(-1) / 2 / piece, 16, 512));
    const Buffer memory(n_pieces * piece, "measuring the bandwidth");
    threads.for_each(n_pieces, [&](int i, int) { std::memset(memory.data() + i * piece, 1, piece); });
    // Some processors read fastest from one stream of addresses, and some from several.
    double best = 0;
    const bool non_temporal = best_streaming() == Streaming::non_temporal;
    for (const int n_streams : {1, 4}) {
        const auto read = [&](int i) { kernels.read_probe(memory.data() + i * piece, piece, n_streams, non_temporal); };
        best = std::max(best, tasks_per_second(threads, n_pieces, 5, read) * piece);
    }
    return best;
}

} // namespace

Limits measure_limits(const Kernels& kernels, ThreadPool& threads) {
    constexpr int rounds = 20'000;
    const auto lanes_per_second = [&](int (*probe)(int)) {
        return tasks_per_second(threads, 64 * threads.size(), 10, [&](int) { probe(rounds); }) * rounds * probe_chains *
               kernels.lanes;
    };
    return {read_bandwidth(kernels, threads), 4 * lanes_per_second(kernels.integer_probe),
            lanes_per_second(kernels.float_probe)};
}

} // namespace llama::cpu
