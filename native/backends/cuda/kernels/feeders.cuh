// Two ways to bring a tile's tokens into its ring of stages, 64 columns at each step.
#pragma once

#include "backends/cuda/kernels/units.cuh"

namespace llama::gpu {

DEVICE uint shared_address(uint offset) { return static_cast<uint>(__cvta_generic_to_shared(shared_memory)) + offset; }

// Gathers any tokens. A warp copies four at each turn, and each lane remembers where one of them is.
class Gatherer {
public:
    DEVICE Gatherer(const ProductArguments& args, uint first, uint n_tokens) : args_(args), n_tokens_(n_tokens) {
        const uint token = min(4 * (lane() / 4 * count_warps() + warp()) + lane() % 4, n_tokens - 1);
        const uint row = staged_row(args.pairs, pair_of(args.pairs, blockIdx.y, first + token));
        first_cell_ = cell_in_tiles(row, count_steps(args.columns), 0, 0);
    }

    DEVICE void begin() const { start(0), start(1); }

    // Returns the address of the step's stage. Every warp must be done with the step before the last.
    DEVICE uint await(uint step) const {
        await_copies<1>();
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
        __syncthreads();
        start(step + 2);
        return shared_address(step % tile_stages * stage_bytes);
    }

private:
    DEVICE void start(uint step) const {
        const uint4* const cells = reinterpret_cast<const uint4*>(args_.input.data) + step * (stage_bytes / cell_bytes);
        uint place = step % tile_stages * stage_bytes + cell_bytes * cell_in_stage(threadIdx.x / 8, lane() % 8);
        const uint end = step < count_steps(args_.columns) ? n_tokens_ : 0;
#pragma unroll 1
        for (uint token = 4 * warp(), holder = lane() / 8; token < end; token += 4 * count_warps(), holder += 4) {
            start_copy(place, cells + (__shfl_sync(~0u, first_cell_, holder) ^ lane() % 8));
            place += blockDim.x * cell_bytes;
        }
        end_copies();
    }

    const ProductArguments& args_;
    const uint n_tokens_;
    uint first_cell_;
};

#if __CUDA_ARCH__ >= 900

// For neighbouring tokens, whose stages are staged whole. One thread has the copy engine bring them, and warps wait
// only for what they need. They drift apart, so that some unpack while others keep the tensor cores busy.
class Streamer {
public:
    DEVICE Streamer(const ProductArguments& args, uint first, uint n_tokens)
        : args_(args), first_(first), bytes_(128 * n_tokens) {}

    // Once in a launch.
    DEVICE void begin() const {
        if (threadIdx.x == 0) {
            for (uint stage = 0; stage < streamed_stages; ++stage) {
                asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(filled(stage)) : "memory");
                asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(emptied(stage)), "r"(count_warps())
                             : "memory");
            }
            asm volatile("fence.proxy.async;" ::: "memory");
#pragma unroll 1
            for (uint step = 0; step < lead; ++step) start(step);
        }
        __syncthreads();
    }

    // As Gatherer's, but only this warp must be done with the step before the last.
    DEVICE uint await(uint step) const {
        if (step >= 2 && lane() == 0) {
            asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(emptied((step - 2) % streamed_stages))
                         : "memory");
        }
        if (threadIdx.x == 0) start(step + lead);
        __syncwarp();
        wait(filled(step % streamed_stages), step / streamed_stages);
        return shared_address(step % streamed_stages * stage_bytes);
    }

private:
    static constexpr uint lead = streamed_stages / 2;

    static DEVICE uint filled(uint stage) { return shared_address(streamed_stages * stage_bytes + 16 * stage); }
    static DEVICE uint emptied(uint stage) { return filled(stage) + 8; }

    static DEVICE void wait(uint barrier, uint round) {
        asm volatile(
            "{ .reg .pred over; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1; @!over bra AGAIN; }" ::
                "r"(barrier),
            "r"(round % 2)
            : "memory");
    }

    DEVICE void start(uint step) const {
        const uint n_steps = count_steps(args_.columns), stage = step % streamed_stages;
        if (step >= n_steps) return;
        if (step >= streamed_stages) wait(emptied(stage), step / streamed_stages - 1);
        const Address from = args_.input.data + Address{cell_in_tiles(first_, n_steps, step, 0)} * cell_bytes;
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(filled(stage)), "r"(bytes_)
                     : "memory");
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                         shared_address(stage * stage_bytes)),
                     "l"(from), "r"(bytes_), "r"(filled(stage))
                     : "memory");
    }

    const ProductArguments& args_;
    const uint first_, bytes_;
};

#else

using Streamer = Gatherer;

#endif

} // namespace llama::gpu
