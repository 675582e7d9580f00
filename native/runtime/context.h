#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "memory/memory.h"
#include "model/adapter.h"
#include "model/model.h"
#include "runtime/batch.h"
#include "runtime/input_statistics.h"
#include "runtime/media_rows.h"
#include "runtime/options.h"
#include "runtime/outputs.h"
#include "runtime/route_recorder.h"

namespace llama {

class DraftHead;

// Sequences in progress on a model: their memory, the graph that extends them, and the latest outputs.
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
        WeightTraffic traffic = {};
    };

    // The model must outlive the context.
    Context(const Model& model, const ContextOptions& options);
    ~Context();

    int n_ctx() const { return n_ctx_; }
    int n_ubatch() const { return n_ubatch_; }
    // The most tokens of a prompt that go through the layers together. It is more where a GPU streams weights.
    int n_segment() const { return std::clamp(residence_.longest_segment(), n_ubatch_, n_ctx_); }
    int n_threads() const { return single_threads_->size(); }
    int n_threads_batch() const { return batch_threads_->size(); }
    // 0 or less: the usable cores for single tokens, and that same count for batches.
    void set_threads(int for_single_tokens, int for_batches);
    void borrow_threads(const Context& other);

    // An invalid or oversized batch changes nothing. After any other failure the finished micro-batches stay.
    void decode(const Batch& batch);
    // Reads whole sequences. A decoder that follows attends to them.
    void encode(const Batch& batch);
    // What decoding its vectors would do first. If there is an `out`, they are copied there.
    void encode_media(const media::Media& media, float* out);

    // What the memory holds stays as it was computed.
    void set_adapters(std::vector<ScaledAdapter> adapters);
    const std::vector<ScaledAdapter>& adapters() const { return adapters_; }
    // Has the model's multi-token head read along from now on, or drops it.
    void use_draft_head(bool on);
    DraftHead* draft_head() { return draft_head_.get(); }

    Outputs& outputs() { return outputs_; }
    const Outputs& outputs() const { return outputs_; }
    bool has_axes() const { return checker_.has_axes(); }
    Pooling pooling() const { return sizes_.pooling; }
    const Graph& graph() const { return graph_; }
    Memory& memory() { return memory_; }
    const Memory& memory() const { return memory_; }

    // Starts from zero, or stops.
    void collect_statistics(bool on) { statistics_ = on ? std::make_unique<InputStatistics>(graph_) : nullptr; }
    const InputStatistics* statistics() const { return statistics_.get(); }
    Limits measure_limits() const { return model_.residence().measure_limits(*batch_threads_); }

    bool wants_embeddings = false; // of a decoder
    bool causal = true;            // false: a decoder's tokens also see the later ones of their run
    std::function<bool()> should_abort;
    InputObserver observe; // unless statistics are being collected
    Counters counters;
    std::optional<Profile> profile;
    std::optional<RouteRecorder> routes;

private:
    void rewrite_graph(std::span<const ScaledAdapter> adapters, bool for_draft_head);
    void run(const Batch& batch, Stage stage);
    Outputs::Request request_for(Stage stage) const;
    Lookahead lookahead_at(int index) const;
    bool keeps_runs_whole(Stage stage, int begin) const {
        return stage == Stage::encoder || lookahead_at(begin) != Lookahead::nowhere;
    }
    media::Runner& runner_for(const media::Projector& projector);
    int end_of_micro_batch(const Batch& batch, int begin, Stage stage);
    void run_micro_batch(const Batch& batch, int begin, std::span<const int32_t> positions, Stage stage);
    void find_runs(const Batch& batch, int begin, int n_rows, Stage stage);
    void show_to_draft_head(const MicroBatch& micro_batch, float* embeddings);
    void encode_runs(const MicroBatch& micro_batch);
    void decode_runs(const MicroBatch& micro_batch, std::span<const int32_t> lags);
    InputObserver input_observer();
    const int32_t* segments_of(const int32_t* tokens);
    void poll(bool at_once);

    const Model& model_;
    const ContextOptions options_;
    const Hyperparameters sizes_;
    const LayerRange layers_;
    const Residence& residence_;
    const int n_ctx_;
    const int n_ubatch_;
    const Graph graph_;
    const std::unique_ptr<PageStore> pages_;
    std::vector<ScaledAdapter> adapters_;
    std::unique_ptr<const Graph> rewritten_graph_; // for adapters or a draft head, if there are any
    std::unique_ptr<Residence> adapted_weights_;   // null without adapters
    // A GPU may have no room for two, so it goes before the next is made. If that fails, a later batch tries again.
    std::unique_ptr<Executor> executor_;
    int executor_rows_;
    Memory memory_;
    BatchChecker checker_;
    std::shared_ptr<ThreadPool> single_threads_;
    std::shared_ptr<ThreadPool> batch_threads_;
    int64_t next_poll_us_ = 0;
    const std::function<void()> poll_between_ops_ = [this] { poll(false); };
    std::unique_ptr<InputStatistics> statistics_;
    std::unique_ptr<DraftHead> draft_head_;
    MediaRows media_rows_;
    std::optional<media::Runner> runner_; // until a batch has no media

    Outputs outputs_;

    // Reused from one micro-batch to the next.
    std::vector<Run> runs_;
    std::vector<int32_t> run_sequences_;
    std::vector<int> next_slots_; // by sequence
    std::vector<int32_t> segments_;
};

} // namespace llama
