// Which experts a cache should hold. It knows of no device, so a trace can be replayed through the code that runs live.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace llama {

// A step is a see() or seed() for each layer, and then a propose(). The same calls always give the same answers.
// Layers are those that have experts, numbered from 0 in the order of their op::Route. Not for several threads at once.
class ExpertPolicy {
public:
    enum class Kind {
        frequency, // holds those used most of late
        lru,       // those used last
        fixed,     // fills its slots with those used most so far, and never evicts
    };

    struct Options {
        Kind kind = Kind::frequency;
        // For `frequency`. A use counts as 1, and loses 1 / memory of its worth with each later token. An expert takes
        // another's slot only if it leads by more than `margin`, or two that are used alike would swap for ever.
        float memory = 64;
        float margin = 2;
    };

    // Layers whose experts are of one size may share a pool of slots.
    struct Shape {
        int n_experts, n_used;
        std::vector<int> pool_of_layer;
        std::vector<int> slots_of_pool;

        static Shape by_layer(int n_experts, int n_used, std::vector<int> slots_of_layer);
    };

    struct Promotion {
        int layer, expert;
        int slot;                   // in the layer's pool
        int evicted_layer, evicted; // `none` if the slot was empty
    };

    // An expert counts once in a step, however many tokens choose it, since it is read once.
    struct Counts {
        int64_t hits = 0, misses = 0;
        int64_t promotions = 0; // published
    };

    static constexpr int none = -1, unlimited = std::numeric_limits<int>::max();

    ExpertPolicy(Shape shape, const Options& options);

    const Shape& shape() const { return shape_; }
    const Counts& counts() const { return counts_; }
    // `none` unless it has been published, and not evicted since.
    int slot_of(int layer, int expert) const;

    // Takes n_used experts for each token, oldest token first.
    void see(int layer, std::span<const int32_t> routes) { note(layer, routes, true); }
    // The same for a prompt, which counts as neither hits nor misses.
    void seed(int layer, std::span<const int32_t> routes) { note(layer, routes, false); }

    // Picks at most `budget` of the experts missed since the last call, the greatest gains first. Those that they evict
    // are gone at once, so that their slots may be written. The result lasts until the next call.
    std::span<const Promotion> propose(int budget);
    // Each promotion ends in one of these: its weights are in the slot, or they never will be and the slot is empty.
    void publish(const Promotion& promotion);
    void cancel(const Promotion& promotion);

private:
    enum class State : uint8_t { absent, missed, arriving, held };

    // An entry is layer * n_experts + expert.
    struct Pool {
        std::vector<int> entries; // by slot, or `none`
        std::vector<int> missed;
    };

    struct Swap {
        float gain;
        int entry, slot;
    };

    void note(int layer, std::span<const int32_t> routes, bool counted);
    void score(int layer, std::span<const int32_t> chosen);
    void find_swaps(Pool& pool, int budget);
    Promotion begin(const Swap& swap);
    int arriving_entry(const Promotion& promotion) const;
    Pool& pool_of(int layer) { return pools_[shape_.pool_of_layer[layer]]; }

    Shape shape_;
    Options options_;
    Counts counts_;
    std::vector<Pool> pools_;
    // By entry.
    std::vector<float> scores_;
    std::vector<State> states_;
    std::vector<int> slots_;

    // Reused from one step to the next.
    std::vector<uint8_t> is_noted_; // by expert
    std::vector<uint64_t> victims_;
    std::vector<Swap> swaps_;
    std::vector<Promotion> promotions_;
};

} // namespace llama
