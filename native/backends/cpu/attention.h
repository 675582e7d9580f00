#pragma once

#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/workspace.h"
#include "backends/host_pages.h"

namespace llama::cpu {

// Runs the two ops that touch the KV cache.
class AttentionRunner {
public:
    AttentionRunner(const Kernels& kernels, const Graph& graph, const HostPages& pages)
        : kernels_(kernels), graph_(graph), pages_(pages) {}

    void run(const op::RopeStore& op, const Workspace& workspace);
    void run(const op::Attention& op, const Workspace& workspace);

private:
    // Part of a run, for one key head. It counts tokens when storing, and queries, token by token, when attending.
    struct Block {
        const Run* run;
        int head;
        int begin, end;
        int first_task = 0;
    };

    struct Pass;

    const Kernels& kernels_;
    const Graph& graph_;
    const HostPages& pages_;
    std::vector<Block> blocks_;
    Buffer partials_;
};

} // namespace llama::cpu
