#pragma once

#include "backends/gpu/executor.h"
#include "backends/gpu/hosted/cache.h"
#include "backends/gpu/hosted/fetch_share.h"
#include "backends/gpu/hosted/host_side.h"
#include "backends/gpu/hosted/stream.h"
#include "graph/pieces.h"

namespace llama::gpu {

// What all the executors of a model share on one device.
struct HostedWeights {
    WeightSet matrices;
    PackedMatrices packed;
    std::optional<ExpertCache> cache = {};
    std::optional<WeightStream> stream = {};
    int shortest_segment = 0, longest_segment = 0;
    bool fetches = false; // whether kernels may read missed experts from `packed`
};

// Runs a graph in legs, which end at its blocks.
//
// A short batch stops before each block, where the host looks its experts up. If the cache has them all the next leg
// begins with the block. Otherwise the device runs the hits, and a few misses over the link, while the host runs the
// rest, and the next leg begins by filling those in. A long batch goes through one block at a time, piece after piece,
// while the next is uploaded.
class HostingExecutor final : public Executor {
public:
    HostingExecutor(Heap& heap, const Graph& graph, const Weights& resident, const Residence& host,
                    HostedWeights& hosted, DevicePages& pages, int max_tokens);

    void run(const MicroBatch& batch) override;

private:
    class SharedLeg;
    class StreamedLeg;

    // Ops, and the blocks among them.
    struct Range {
        size_t begin, end, first_block, end_block;
    };

    void lend_pinned(const HostedBlock& block, const Weights& resident);
    Range range_of(const MicroBatch& batch) const;
    MicroBatch over(MicroBatch batch, size_t begin, size_t end) const;
    bool is_cached(const HostedBlock& block) const { return block.experts && hosted_.cache; }

    void share(const MicroBatch& batch, const Range& range, bool is_prompt, WeightTraffic& traffic);
    void share_op_by_op(const MicroBatch& batch, const Range& range);
    size_t choose_fetches(std::span<float> experts);
    void share_block(const MicroBatch& batch, size_t index, bool has_hits, bool has_fetches = false);
    void stream(std::span<const MicroBatch> pieces, const Range& range, WeightTraffic& traffic);
    void run_leg(const MicroBatch& leg, const Detour& detour);

    HostedWeights& hosted_;
    GpuExecutor device_;
    const std::vector<HostedBlock> blocks_;
    const size_t narrowing_;     // the index of op::KeepOutputs, or the end
    const size_t carried_bytes_; // for each token
    HostSide host_;
    Weights cached_, streamed_;
    Cutter cutter_;
    std::map<const Weight*, Weight> aliases_; // by which cached_ knows a bank's pinned copy, and its whole biases
    FetchShare fetch_share_;

    // For the choices of the latest block.
    std::vector<float> slots_;   // -1 if the host runs it, and -2 if it is fetched
    std::vector<float> fetched_; // the expert, or -1
    std::vector<float> missed_;  // each expert once
};

} // namespace llama::gpu
