#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/buffer.h"
#include "memory/kv_cache.h"
#include "model/model.h"
#include "runtime/batch.h"
#include "runtime/input_statistics.h"

namespace llama {

struct ContextOptions {
    static constexpr int64_t max_tokens = 1 << 30;
    static constexpr int64_t max_micro_batch = 1 << 16;
    static constexpr int64_t max_sequences = 4096;

    int64_t n_ctx = 0; // 0: the model's own
    int64_t n_ubatch = 512;
    int64_t n_sequences = 1;
    bool spare_sequences = false; // allow at least 256 ids
    int n_threads = 0;            // as in set_threads
    int n_threads_batch = 0;
    float rope_base = 0; // 0: the model's own
    float rope_scale = 0;
};

// Sequences in progress on a model: their memory, the graph that extends them, and the latest logits.
class Context {
public:
    struct Work {
        int64_t tokens = 0;
        int64_t microseconds = 0;
    };

    struct Counters {
        int64_t start_us;
        Work batches = {};
        Work single_tokens = {};
        int64_t replays = 0;
    };

    // The model must outlive the context.
    Context(const Model& model, const ContextOptions& options);

    int n_ctx() const { return n_ctx_; }
    int n_ubatch() const { return n_ubatch_; }
    int n_threads() const { return single_threads_->size(); }
    int n_threads_batch() const { return batch_threads_->size(); }
    // 0 or less: the usable cores for single tokens, and that same count for batches.
    void set_threads(int for_single_tokens, int for_batches);

    // An invalid or oversized batch changes nothing. After any other failure the finished micro-batches stay.
    void decode(const Batch& batch);

    // For token `i` of the latest batch, or counting back through the outputs if negative.
    float* logits(int i) const;
    float* all_logits() const;

    KvCache& cache() { return cache_; }
    const KvCache& cache() const { return cache_; }

    // Starts from zero, or stops.
    void collect_statistics(bool on) { statistics_ = on ? std::make_unique<InputStatistics>(graph_) : nullptr; }
    const InputStatistics* statistics() const { return statistics_.get(); }

    std::function<bool()> should_abort;
    Counters counters;

private:
    int end_of_micro_batch(const Batch& batch, int begin) const;
    // Returns the number of outputs.
    size_t run_micro_batch(const Batch& batch, int begin, std::span<const int32_t> positions, float* logits);
    void claim_slots(const Batch& batch, int begin, std::span<const int32_t> positions);
    void poll(bool at_once);

    const Model& model_;
    const Hyperparameters sizes_;
    const int n_ctx_;
    const int n_ubatch_;
    const Graph graph_;
    const std::unique_ptr<PageStore> pages_;
    const std::unique_ptr<Executor> executor_;
    KvCache cache_;
    BatchChecker checker_;
    std::shared_ptr<ThreadPool> single_threads_;
    std::shared_ptr<ThreadPool> batch_threads_;
    int64_t next_poll_us_ = 0;
    std::unique_ptr<InputStatistics> statistics_;

    Buffer logits_;
    std::vector<int> output_tokens_; // the batch index of each row of logits_

    // Reused from one micro-batch to the next.
    std::vector<Run> runs_;
    std::vector<int32_t> run_sequences_;
    std::vector<int> output_rows_;
};

} // namespace llama
