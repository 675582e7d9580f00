#pragma once

#include <condition_variable>
#include <mutex>

#include "backends/gpu/hosted/blocks.h"
#include "backends/gpu/hosted/courier.h"
#include "backends/gpu/hosted/hosting.h"
#include "backends/gpu/hosted/link.h"
#include "backends/gpu/transfer.h"
#include "graph/expert_policy.h"

namespace llama::gpu {

// For each layer, a small bank of slots that hold the experts used most. A model's contexts share it.
//
// A slot is written only when the policy has taken it from its last expert and no Reader has it, and is handed out only
// once the copy is over.
class ExpertCache {
public:
    // Keeps the slots that one context's kernels are reading, in one layer.
    class Reader {
    public:
        explicit Reader(ExpertCache& cache) : cache_(cache) {}
        Reader(const Reader&) = delete;
        ~Reader() { release(); }

        // Notes the choices, and writes the slot of each, or -1. Returns how many have one. A prompt's choices count as
        // neither hits nor misses. Throws if a promotion has failed.
        size_t find(const HostedBlock& block, std::span<const float> experts, bool is_prompt, float* slots,
                    WeightTraffic& traffic);
        void release();

    private:
        ExpertCache& cache_;
        std::vector<int*> counts_;
    };

    // `resident` has the biases, and outlives it.
    ExpertCache(Heap& heap, const PackedMatrices& packed, const Weights& resident, std::span<const HostedBlock> blocks,
                int n_slots, CacheMode mode);
    ~ExpertCache();

    // Products by the block's banks must then be given slots for experts.
    void lend(const HostedBlock& block, Weights& borrower) const;
    void seed(const HostedBlock& block, std::span<const float> experts);
    // After a batch's last layer. Starts the promotions that it has earned.
    void end_step(bool was_prompt, WeightTraffic& traffic);

private:
    using Promotion = ExpertPolicy::Promotion;

    struct Bank {
        Linear linear;
        Address matrices, biases;
    };

    struct Layer {
        Allocation memory;
        std::vector<Bank> banks;
        size_t expert_bytes;
        std::vector<int> n_readers; // by slot
    };

    std::span<const int32_t> as_integers(std::span<const float> experts);
    void promote(const std::vector<Promotion>& promotions);
    void copy(const std::vector<Promotion>& promotions);

    const Weights& resident_;
    const CacheMode mode_;
    std::vector<Layer> layers_;
    std::map<const Weight*, int> layer_of_; // by a block's key
    int step_budget_;                       // in experts

    std::mutex mutex_; // for these, and the counts of readers
    // A forked child must not destroy one that its parent's threads were waiting on.
    std::unique_ptr<std::condition_variable> changed_ = std::make_unique<std::condition_variable>();
    ExpertPolicy policy_;
    std::vector<int32_t> choices_;
    int n_rounds_ = 0; // of promotions under way
    std::exception_ptr failure_;

    const pid_t owner_ = getpid();
    Link link_;
    Transfer transfer_;
    Courier courier_;
};

} // namespace llama::gpu
