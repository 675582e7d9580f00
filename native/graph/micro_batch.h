#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "base/thread_pool.h"
#include "graph/graph.h"

namespace llama {

class Profile;

using PageId = int32_t;

// The layers in which each row of a run also sees the run's later ones.
enum class Lookahead { nowhere, in_windows, everywhere };

// Neighbouring rows of a micro-batch that continue one sequence. With recurrent layers, a sequence has at most one.
struct Run {
    int first_row;
    int n_rows;
    int first_slot;
    // The whole sequence's, with room for these rows. A window's pages that no row sees may be gone, and are then -1.
    ByPool<std::span<const PageId>> pages = {};
    int n_encoded = 0; // slots in the `encoded` pages
    Lookahead lookahead = Lookahead::nowhere;
    int first_seen = 0; // by any window, however long

    struct Slots {
        int begin, end;
    };

    // What the run's row `i` sees of a cache. Neither bound falls as `i` rises.
    Slots visible(const KvShape& cache, int i) const {
        if (cache.encoded) return {0, n_encoded};
        const int next = first_slot + i + 1;
        const bool ahead = lookahead >= (cache.window > 0 ? Lookahead::in_windows : Lookahead::everywhere);
        return {cache.window > 0 ? std::max(next - cache.window, first_seen) : 0, ahead ? first_slot + n_rows : next};
    }
};

// Is shown each vector that a product takes in, and the expert that it goes to.
using InputObserver = std::function<void(const op::MatMul& op, int expert, const float* input)>;
// Is shown the experts that each token chooses: the rows of op.experts, in order, one or more at a time.
using RouteObserver = std::function<void(const op::Route& op, std::span<const float> experts)>;

// What a GPU did about the weights that it leaves on the host.
struct WeightTraffic {
    uint64_t expert_hits = 0, expert_misses = 0; // an expert counts once in a step, and not in a prompt
    uint64_t promoted_bytes = 0;                 // into the cache of experts
    uint64_t streamed_bytes = 0;                 // for long prompts
    uint64_t fetched_bytes = 0;                  // of missed experts that kernels read from the host
};

// The tokens of one replay of a graph: any number of runs, of any lengths.
struct MicroBatch {
    std::span<const int32_t> positions;
    const int32_t* tokens;        // either an id for each row,
    const float* vectors;         // or a hidden state
    std::span<const Run> runs;    // covering all the rows, in order
    std::span<const int> outputs; // the rows whose output is wanted, rising
    float* result;                // room for the graph's result, row after row, or null

    ThreadPool& threads;
    const std::function<void()>& poll; // called between ops; it throws to stop the replay
    InputObserver observe = {};
    RouteObserver observe_routes = {};
    Profile* profile = nullptr; // is told of each op

    Stage stage = Stage::decoder;
    float* embeddings = nullptr;       // room for what op::Emit hands out, or null
    const int32_t* segments = nullptr; // for each row, which text of a pair it is in. Null: the first
    // For multi-section RoPE, each row's position on axes 0 to 3. Null: `positions` serves for them all.
    std::array<const int32_t*, 4> axes = {};

    WeightTraffic* traffic = nullptr; // is added to
    size_t first_row = 0;             // of a piece, in the batch that it was cut from and in op::Send's rows

    // Where devices take turns, each replays a stretch of its graph at a time, and keeps its values in between.
    struct Stretch {
        size_t begin, end; // in Graph::ops
        bool narrowed;     // it comes after op::KeepOutputs
    };
    std::optional<Stretch> stretch = {};

    std::span<const Op> ops_of(const Graph& graph) const {
        return stretch ? std::span(graph.ops).first(stretch->end).subspan(stretch->begin) : graph.ops_of(stage);
    }
    int n_first_rows() const {
        return static_cast<int>(stretch && stretch->narrowed ? outputs.size() : positions.size());
    }

    // Tells `observe` what one token gives each of its matrices. `in` and `chosen` are its rows of op.in and
    // op.experts.
    void show_inputs(const op::MatMul& op, const float* in, const float* chosen) const {
        for (int choice = 0; choice < op.choices(); ++choice)
            observe(op, op.expert(chosen, choice), in + (op.shares_input() ? 0 : choice * op.columns()));
    }

    int32_t position(int row, int axis) const { return axes[axis] ? axes[axis][row] : positions[row]; }

    int32_t index(op::Lookup::By by, int row) const {
        if (by == op::Lookup::By::position) return positions[row];
        const int32_t* const indices = by == op::Lookup::By::token ? tokens : segments;
        return indices ? indices[row] : 0;
    }
};

} // namespace llama
