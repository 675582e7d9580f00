#pragma once

#include <functional>
#include <map>
#include <memory>

#include "graph/backend.h"
#include "media/rows.h"

namespace llama::media {

// What a stage is told of its rows, besides their values.
struct Whereabouts {
    std::span<const int32_t> positions = {}; // in a table of them. None: the rows' own numbers
    std::array<const int32_t*, 4> axes = {}; // for RoPE, as in MicroBatch
    std::span<const int> groups = {};        // the lengths of the stretches that attention stays within. None: one
};

// Runs a projector's stages for one context.
class Runner {
public:
    // It borrows the residence, and `poll`, which throws to stop a stage.
    Runner(const Residence& residence, std::shared_ptr<ThreadPool> threads, const std::function<void()>& poll)
        : residence_(residence), threads_(std::move(threads)), poll_(poll) {}

    Rows run(const Graph& stage, const Rows& in, const Whereabouts& where = {});
    ThreadPool& threads() const { return *threads_; }

private:
    struct Compiled {
        int n_rows = 0, n_pages = 0;
        std::unique_ptr<PageStore> pages;
        std::unique_ptr<Executor> executor;
    };

    const Residence& residence_;
    const std::shared_ptr<ThreadPool> threads_;
    const std::function<void()>& poll_;
    std::map<const Graph*, Compiled> kept_;
};

} // namespace llama::media
