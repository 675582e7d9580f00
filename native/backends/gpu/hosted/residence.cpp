#include "backends/gpu/hosted/residence.h"

#include <bit>
#include <cmath>

#include "backends/gpu/backend.h"
#include "backends/gpu/hosted/executor.h"
#include "backends/gpu/limits.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/machine.h"

namespace llama::gpu {
namespace {

// Below this a batch may be a server's step, which must not stream.
constexpr int least_shortest_segment = 64;
// Where runs must repeat, nothing may follow from a measurement.
constexpr int unmeasured_shortest_segment = 256;

// The power of two from which uploading a block takes less time than the host's share of its products would.
int measure_shortest_segment(Heap& heap, const Residence& host, WeightStream& stream, const Graph& graph,
                             const HostedBlock& block, double missed_share) {
    constexpr int most_tried = 256, n_runs = 2;
    const double upload = least_seconds_for(n_runs, [&] { stream.upload(block, 0).get(); });
    HostSide side(heap, host, graph, {&block, 1}, most_tried);
    for (const Value value : block.inputs) {
        float* const floats = side.floats(0, value);
        const int period = value.id == block.experts.id ? block.n_experts() : 3;
        for (int i = 0; i < most_tried * value.width; ++i) floats[i] = static_cast<float>(i % period);
    }

    ThreadPool threads(usable_cores());
    const std::vector<int32_t> positions(most_tried);
    const std::function<void()> poll = [] {};
    for (int n_tokens = least_shortest_segment;; n_tokens *= 2) {
        const MicroBatch batch{std::span(positions).first(n_tokens), nullptr, nullptr, {}, {}, nullptr, threads, poll};
        const double products = missed_share * least_seconds_for(n_runs, [&] { side.run(0, batch, false); });
        if (products >= upload) return n_tokens;
        if (n_tokens == most_tried)
            return static_cast<int>(std::bit_ceil(static_cast<uint>(std::min(n_tokens * upload / products, 1e6))));
    }
}

class HostingResidence final : public Residence {
public:
    HostingResidence(std::shared_ptr<Heap> heap, const Graph& graph, std::span<const HostedBlock> blocks,
                     const LoadOptions& options, const Backend& host, const Hosting& hosting)
        : heap_(std::move(heap)), resident_(*heap_, graph, options.for_part(0, 0.2), nullptr, hosting.matrices),
          host_(host.load(graph_of_blocks(graph, blocks), options.for_part(0.2, 0.4))),
          hosted_(new HostedWeights{hosting.matrices, {*heap_, hosting.matrices, options.for_part(0.6, 0.4)}}) {
        const int n_slots = add_cache(blocks, hosting);
        if (hosting.longest_segment > 0) add_stream(graph, blocks, hosting, n_slots);
    }

    HostingResidence(const HostingResidence& base, const Graph& graph)
        : heap_(base.heap_),
          resident_(*heap_, graph, {.copy = LoadOptions::Copy::always}, &base.resident_, base.hosted_->matrices),
          host_(base.host_->extend(graph_of_blocks(graph, find_blocks(graph, base.hosted_->matrices)))),
          hosted_(base.hosted_) {}

    bool reads_source() const override {
        return resident_.reads_source() || host_->reads_source() || hosted_->packed.empty();
    }

    std::unique_ptr<Residence> extend(const Graph& graph) const override {
        return std::make_unique<HostingResidence>(*this, graph);
    }

    std::unique_ptr<PageStore> make_pages(const MemoryLayout& layout) const override {
        return std::make_unique<DevicePages>(*heap_, layout);
    }

    std::unique_ptr<Executor> compile(const Graph& graph, PageStore& pages, int max_tokens) const override {
        require_runnable(graph);
        return std::make_unique<HostingExecutor>(*heap_, graph, resident_, *host_, *hosted_,
                                                 static_cast<DevicePages&>(pages), max_tokens);
    }

    int longest_segment() const override { return hosted_->longest_segment; }
    std::string remark() const override { return remark_; }
    Limits measure_limits(ThreadPool& threads) const override { return gpu::measure_limits(*heap_, threads); }

private:
    // Returns how many slots each layer has.
    int add_cache(std::span<const HostedBlock> blocks, const Hosting& hosting) {
        std::vector<HostedBlock> banks;
        int n_slots = hosting.n_slots;
        for (const HostedBlock& block : blocks) {
            if (!block.experts) continue;
            banks.push_back(block);
            while (bytes_of_cache(block, n_slots) > heap_->traits().max_allocation) --n_slots;
        }
        if (n_slots == 0) return 0;
        hosted_->cache.emplace(*heap_, hosted_->packed, resident_, banks, n_slots, hosting.mode);
        hosted_->fetches = hosting.mode == CacheMode::background && !hosted_->packed.empty();
        size_t bytes = 0;
        for (const HostedBlock& block : banks) bytes += bytes_of_cache(block, n_slots);
        constexpr const char* modes[] = {"", "repeatable ", "frozen "};
        remark_ = concat(", a ", modes[static_cast<int>(hosting.mode)], "cache of ", n_slots, " of each layer's ",
                         banks.front().n_experts(), " experts (", divide_up(bytes, size_t{1} << 20), " MiB)");
        return n_slots;
    }

    void add_stream(const Graph& graph, std::span<const HostedBlock> blocks, const Hosting& hosting, int n_slots) {
        const HostedBlock& largest = *std::ranges::max_element(blocks, {}, &HostedBlock::bytes);
        if (largest.bytes() > heap_->traits().max_allocation) {
            return log(LogLevel::warning, "a layer's weights are too large for the GPU to stream them");
        }
        WeightStream& stream = hosted_->stream.emplace(*heap_, hosted_->packed, blocks, hosting.longest_segment);
        int shortest = hosting.shortest_segment;
        if (shortest == 0 && hosting.mode != CacheMode::background) shortest = unmeasured_shortest_segment;
        if (shortest == 0) {
            const double missed_share = largest.experts ? 1 - 1.0 * n_slots / largest.n_experts() : 1;
            shortest = measure_shortest_segment(*heap_, *host_, stream, graph, largest, missed_share);
        }
        if (hosting.shortest_segment == 0 && shortest > hosting.longest_segment) return hosted_->stream.reset();
        hosted_->longest_segment = hosting.longest_segment;
        hosted_->shortest_segment = shortest = std::min(shortest, hosting.longest_segment);
        remark_ += concat(", weights streamed from ", hosted_->packed.empty() ? "the file" : "pinned memory", " for ",
                          shortest < hosting.longest_segment ? concat(shortest, " to ") : "", hosting.longest_segment,
                          " tokens at once");
    }

    const std::shared_ptr<Heap> heap_;
    const Weights resident_;
    const std::unique_ptr<Residence> host_;
    const std::shared_ptr<HostedWeights> hosted_;
    std::string remark_;
};

} // namespace

std::unique_ptr<Residence> load_hosting(std::shared_ptr<Heap> heap, const Graph& graph, const LoadOptions& options,
                                        const Backend& host, const Hosting& hosting) {
    return std::make_unique<HostingResidence>(std::move(heap), graph, find_blocks(graph, hosting.matrices), options,
                                              host, hosting);
}

} // namespace llama::gpu
