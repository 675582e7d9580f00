#include "backends/cpu/backend.h"

#include "backends/cpu/attention.h"
#include "backends/cpu/limits.h"
#include "backends/cpu/matmul.h"
#include "backends/cpu/recurrent.h"
#include "backends/cpu/retrieval.h"
#include "backends/cpu/routing.h"
#include "backends/cpu/rows.h"
#include "backends/cpu/tiers.h"
#include "base/concat.h"
#include "base/machine.h"

namespace llama::cpu {
namespace {

class CpuExecutor final : public Executor {
public:
    CpuExecutor(const Graph& graph, const Weights& weights, const HostPages& pages, int max_tokens)
        : graph_(graph), weights_(weights), pages_(pages), values_(graph, max_tokens), matmul_(weights),
          recurrent_(graph, weights) {}

    void run(const MicroBatch& batch) override {
        const Workspace workspace{weights_.kernels, weights_, graph_.memory, pages_, values_, batch, scratch_};
        values_.replay(batch, [&](const auto& op) { execute(op, workspace); });
    }

private:
    void execute(const op::MatMul& op, const Workspace& workspace) { matmul_.run(op, workspace); }
    void execute(const op::RopeStore& op, const Workspace& workspace) { attention_.run(op, workspace); }
    void execute(const op::Attention& op, const Workspace& workspace) { attention_.run(op, workspace); }
    void execute(const op::Convolve& op, const Workspace& workspace) { recurrent_.run(op, workspace); }
    void execute(const op::SelectiveScan& op, const Workspace& workspace) { recurrent_.run(op, workspace); }
    void execute(const op::ChooseBlocks& op, const Workspace& workspace) { chooser_.run(op, workspace); }
    void execute(const auto& op, const Workspace& workspace) { cpu::run(op, workspace); }

    const Graph& graph_;
    const Weights& weights_;
    const HostPages& pages_;
    HostValues values_;
    ThreadScratch scratch_;
    MatMulRunner matmul_;
    AttentionRunner attention_;
    RecurrentRunner recurrent_;
    BlockChooser chooser_;
};

class CpuResidence final : public Residence {
public:
    CpuResidence(const Graph& graph, const LoadOptions& options) : weights_(graph, chosen_tier(), options) {}
    CpuResidence(const Graph& graph, const Weights& base)
        : weights_(graph, base.kernels, {.copy = LoadOptions::Copy::always}, &base) {}

    bool reads_source() const override { return weights_.reads_source(); }

    std::unique_ptr<Residence> extend(const Graph& graph) const override {
        return std::make_unique<CpuResidence>(graph, weights_);
    }

    std::unique_ptr<PageStore> make_pages(const MemoryLayout& layout) const override {
        return std::make_unique<HostPages>(layout, weights_.kernels.lanes);
    }

    std::unique_ptr<Executor> compile(const Graph& graph, PageStore& pages, int max_tokens) const override {
        return std::make_unique<CpuExecutor>(graph, weights_, static_cast<HostPages&>(pages), max_tokens);
    }

    Limits measure_limits(ThreadPool& threads) const override { return cpu::measure_limits(weights_.kernels, threads); }

private:
    Weights weights_;
};

class CpuBackend final : public Backend {
public:
    std::string_view name() const override { return "cpu"; }
    std::string description() const override { return concat(cpu_name(), ", ", chosen_tier().name, " kernels"); }
    int score() const override { return 0; }

    std::unique_ptr<Residence> load(const Graph& graph, const LoadOptions& options) const override {
        return std::make_unique<CpuResidence>(graph, options);
    }
};

} // namespace

const Backend& backend() {
    static const CpuBackend instance;
    return instance;
}

} // namespace llama::cpu
