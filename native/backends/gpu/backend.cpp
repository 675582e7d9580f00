#include "backends/gpu/backend.h"

#include "backends/gpu/executor.h"
#include "backends/gpu/hosted/residence.h"
#include "backends/gpu/limits.h"
#include "base/error.h"

namespace llama::gpu {
namespace {

class GpuResidence final : public Residence {
public:
    GpuResidence(std::shared_ptr<Heap> heap, const Graph& graph, const LoadOptions& options,
                 const Weights* base = nullptr)
        : heap_(std::move(heap)), weights_(*heap_, graph, options, base) {}

    bool reads_source() const override { return weights_.reads_source(); }

    std::unique_ptr<Residence> extend(const Graph& graph) const override {
        return std::make_unique<GpuResidence>(heap_, graph, LoadOptions{.copy = LoadOptions::Copy::always}, &weights_);
    }

    std::unique_ptr<PageStore> make_pages(const MemoryLayout& layout) const override {
        return std::make_unique<DevicePages>(*heap_, layout);
    }

    std::unique_ptr<Executor> compile(const Graph& graph, PageStore& pages, int max_tokens) const override {
        require_runnable(graph);
        return std::make_unique<GpuExecutor>(*heap_, graph, weights_, static_cast<DevicePages&>(pages), max_tokens);
    }

    Limits measure_limits(ThreadPool& threads) const override { return gpu::measure_limits(*heap_, threads); }

private:
    const std::shared_ptr<Heap> heap_;
    const Weights weights_;
};

class GpuBackend final : public Backend {
public:
    GpuBackend(Driver& driver, int index, std::string name, int score, const Backend* host = nullptr,
               Hosting hosting = {})
        : driver_(driver), index_(index), name_(std::move(name)), score_(score), host_(host),
          hosting_(std::move(hosting)) {}

    std::string_view name() const override { return name_; }
    std::string description() const override { return driver_.devices()[index_].description; }
    int score() const override { return score_; }

    std::unique_ptr<Residence> load(const Graph& graph, const LoadOptions& options) const override {
        auto heap = std::make_shared<Heap>(driver_.open(index_), name_, options.budget);
        if (host_) return load_hosting(std::move(heap), graph, options, *host_, hosting_);
        return std::make_unique<GpuResidence>(std::move(heap), graph, options);
    }

private:
    Driver& driver_;
    const int index_;
    const std::string name_;
    const int score_;
    const Backend* const host_;
    const Hosting hosting_;
};

struct ObstacleFinder {
    const MemoryLayout& memory;

    static std::string if_over(size_t count, size_t limit, const char* before, const char* after) {
        return count > limit ? concat(before, " more than ", limit, " ", after) : "";
    }

    std::string operator()(const op::Attention& op) const {
        const KvShape& cache = memory.caches[op.cache];
        const std::string keys = if_over(cache.key_size, max_key_size, "attention with keys of", "dimensions");
        return keys.empty() ? if_over(cache.value_size, max_value_size, "attention with values of", "dimensions")
                            : keys;
    }

    std::string operator()(const op::MatMul& op) const {
        size_t n_rows = 0;
        for (const op::MatMul::Product& product : op.products)
            n_rows += round_up<size_t>(product.linear.weight->rows, 16);
        return if_over(n_rows, max_groups * strip_rows, "a product of", "rows");
    }

    std::string operator()(const op::Route& op) const {
        return if_over(op.logits.width, max_routed_experts, "a choice among", "experts");
    }

    std::string operator()(const auto& op) const {
        if constexpr (requires { op.heads.key_size(); }) {
            return if_over(op.heads.key_size(), max_scan_rows, "a scan with keys of", "dimensions");
        } else {
            return "";
        }
    }
};

} // namespace

std::unique_ptr<Backend> make_backend(Driver& driver, int index, std::string name, int score) {
    return std::make_unique<GpuBackend>(driver, index, std::move(name), score);
}

std::unique_ptr<Backend> make_hosting_backend(Driver& driver, int index, std::string name, const Backend& host,
                                              Hosting hosting) {
    return std::make_unique<GpuBackend>(driver, index, std::move(name), -1, &host, std::move(hosting));
}

std::string obstacle_to(const Op& op, const MemoryLayout& memory) { return std::visit(ObstacleFinder{memory}, op); }

void require_runnable(const Graph& graph) {
    for (const Op& op : graph.ops) {
        const std::string obstacle = obstacle_to(op, graph.memory);
        if (!obstacle.empty()) fail(Status::unsupported, "a GPU cannot run ", obstacle);
    }
}

size_t bytes_of_weights(const Graph& graph) { return Weights::measure(graph); }

size_t bytes_of_pages(const MemoryLayout& memory, Pool pool, size_t n_pages) {
    const PageLayout layout(memory);
    size_t allocated = 0;
    while (allocated < n_pages) allocated += layout.next_pages(pool, allocated);
    return allocated * layout.page_bytes(pool);
}

size_t bytes_of_scratch(const Graph& graph, int max_tokens, int max_outputs) {
    return GpuExecutor::measure(graph, max_tokens, max_outputs);
}

} // namespace llama::gpu
