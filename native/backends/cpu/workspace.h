#pragma once

#include <algorithm>

#include "backends/cpu/weights.h"
#include "backends/host_pages.h"
#include "backends/host_values.h"
#include "base/arithmetic.h"

namespace llama::cpu {

// Memory that each thread of a pool has to itself during one loop.
class ThreadScratch {
public:
    void prepare(size_t bytes, const ThreadPool& threads) {
        // Whole pages, so that no thread's prefetcher strays into another's.
        stride_ = round_up(bytes, size_t{4096});
        buffer_.grow_to(stride_ * threads.size(), "the threads' scratch");
    }

    template <class T = std::byte>
    T* of(int thread) const {
        return reinterpret_cast<T*>(buffer_.data() + thread * stride_);
    }

private:
    Buffer buffer_;
    size_t stride_ = 0;
};

// What an op works with during one replay.
struct Workspace {
    const Kernels& kernels;
    const Weights& weights;
    const MemoryLayout& memory;
    const HostPages& pages;
    const HostValues& values;
    const MicroBatch& batch;
    ThreadScratch& scratch;

    ValueRows rows(Value value) const { return values.rows(value); }

    // Calls body(row, thread) for each row, in pieces that are large enough to be worth handing to another thread.
    void for_each_row(int n_rows, int floats_per_row, const auto& body) const {
        const int piece = std::max(8192 / floats_per_row, 1);
        batch.threads.for_each(divide_up(n_rows, piece), [&](int task, int thread) {
            for (int row = task * piece; row < std::min((task + 1) * piece, n_rows); ++row) body(row, thread);
        });
    }
};

} // namespace llama::cpu
