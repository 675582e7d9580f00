#pragma once

#include <map>

#include "backends/gpu/scripter.h"

namespace llama::gpu {

// Records a script for each shape of micro-batch that it meets, and replays it with one wait.
class GpuExecutor final : public Executor {
public:
    GpuExecutor(Heap& heap, const Graph& graph, const Weights& weights, DevicePages& pages, int max_tokens);

    // The device memory that one takes, as long as sequences' tables and sparse attention's scores are small.
    static size_t measure(const Graph& graph, int max_tokens, int max_outputs);

    void run(const MicroBatch& batch) override;

    // As it runs, which may differ slightly from the one that it was given.
    const Graph& graph() const { return program_.graph; }
    // A stretch with rows, in two halves, between which the host is free. If the first succeeds the second must follow.
    void start(const MicroBatch& batch, const Detour* detour);
    void finish(const MicroBatch& batch);

private:
    struct Recorded {
        Script script;
        std::unique_ptr<Recording> recording;
        uint64_t last_use = 0;
    };

    void replay(const MicroBatch& batch);
    void replay_op_by_op(const MicroBatch& batch);
    Recorded& record(const Shape& shape, const Detour* detour = nullptr);
    Script write_script(const Shape& shape, const Detour* detour) const;
    bool grow_to(const Extents& extents);

    Heap& heap_;
    const Program program_;
    const Weights& weights_;
    DevicePages& pages_;
    Allocation values_, pinned_inbox_, inbox_, outbox_, scratch_, result_;
    const std::unique_ptr<Queue> queue_;
    std::map<Shape, Recorded> recorded_;
    const Recorded* started_ = nullptr;
    uint64_t n_replays_ = 0;
};

} // namespace llama::gpu
