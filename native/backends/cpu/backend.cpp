#include "backends/cpu/backend.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/attention.h"
#include "backends/cpu/matmul.h"
#include "backends/cpu/tiers.h"
#include "base/concat.h"
#include "base/machine.h"

namespace llama::cpu {
namespace {

// `order` has room for an index for each expert.
void route(const op::Route& op, const float* logits, int* order, float* experts, float* shares) {
    const int n_experts = op.logits.width, n_chosen = op.experts.width;
    std::iota(order, order + n_experts, 0);
    for (int choice = 0; choice < n_chosen; ++choice) {
        int* const best =
            std::ranges::max_element(order + choice, order + n_experts, {}, [&](int e) { return logits[e]; });
        std::rotate(order + choice, best, best + 1);
        experts[choice] = static_cast<float>(order[choice]);
    }

    float total = 0;
    for (int i = 0; i < (op.normalize ? n_chosen : n_experts); ++i) {
        const float share = std::exp(logits[order[i]] - logits[order[0]]);
        if (i < n_chosen) shares[i] = share;
        total += share;
    }
    for (int choice = 0; choice < n_chosen; ++choice) shares[choice] /= total;
}

class CpuExecutor final : public Executor {
public:
    CpuExecutor(const Graph& graph, const Weights& weights, const HostPages& pages, int max_tokens)
        : graph_(graph), weights_(weights), kernels_(weights.kernels), values_(graph, max_tokens), matmul_(weights),
          attention_(kernels_, graph, pages) {}

    void run(const MicroBatch& batch) override {
        const Workspace workspace{values_, batch, scratch_};
        for (const Op& op : graph_.ops) {
            batch.poll();
            std::visit([&](const auto& specific) { execute(specific, workspace); }, op);
        }
    }

private:
    void execute(const op::MatMul& op, const Workspace& workspace) {
        values_.show_inputs(op, workspace.batch);
        matmul_.run(op, workspace);
    }

    void execute(const op::RopeStore& op, const Workspace& workspace) { attention_.run(op, workspace); }
    void execute(const op::Attention& op, const Workspace& workspace) { attention_.run(op, workspace); }

    void execute(const op::Input& op, const Workspace& workspace) {
        const MicroBatch& batch = workspace.batch;
        const ValueRows out = workspace.rows(op.out);
        const size_t width = op.out.width;
        const Matrix* table = batch.vectors ? nullptr : &weights_.matrix(op.table);
        scratch_.prepare(table ? table->row_bytes : 0, batch.threads);
        workspace.for_each_row(out.count, op.out.width, [&](int t, int thread) {
            if (table) table->decode_row(batch.tokens[t], scratch_.of(thread), out[t]);
            const float* const in = table ? out[t] : batch.vectors + t * width;
            std::transform(in, in + width, out[t], [scale = op.scale](float value) { return value * scale; });
        });
    }

    void execute(const op::Norm& op, const Workspace& workspace) {
        const ValueRows in = workspace.rows(op.in), out = workspace.rows(op.out);
        const float* const gain = weights_.floats(op.gain);
        workspace.for_each_row(in.count, op.in.width,
                               [&](int t, int) { kernels_.norm(in[t], gain, op.epsilon, op.in.width, out[t]); });
    }

    void execute(const op::RopeAngles& op, const Workspace& workspace) {
        const ValueRows out = workspace.rows(op.out);
        const float* const divisors = weights_.floats(op.divisors);
        const size_t n_pairs = op.frequencies.size();
        workspace.for_each_row(out.count, op.out.width, [&](int t, int) {
            const auto position = static_cast<float>(workspace.batch.positions[t]);
            for (size_t i = 0; i < n_pairs; ++i) {
                const float angle = position * (divisors ? op.frequencies[i] / divisors[i] : op.frequencies[i]);
                out[t][i] = std::cos(angle);
                out[t][n_pairs + i] = std::sin(angle);
            }
        });
    }

    void execute(const op::Route& op, const Workspace& workspace) {
        const ValueRows logits = workspace.rows(op.logits);
        const ValueRows experts = workspace.rows(op.experts), shares = workspace.rows(op.shares);
        scratch_.prepare(op.logits.width * sizeof(int), workspace.batch.threads);
        workspace.for_each_row(logits.count, op.logits.width * op.experts.width, [&](int t, int thread) {
            route(op, logits[t], scratch_.of<int>(thread), experts[t], shares[t]);
        });
    }

    void execute(const op::MixExperts& op, const Workspace& workspace) {
        const ValueRows results = workspace.rows(op.results), shares = workspace.rows(op.shares);
        const ValueRows residual = workspace.rows(op.residual), out = workspace.rows(op.out);
        workspace.for_each_row(out.count, op.results.width, [&](int t, int) {
            kernels_.mix(results[t], shares[t], op.shares.width, op.scale, residual[t], op.out.width, out[t]);
        });
    }

    void execute(const op::SelectOutputs& op, const Workspace& workspace) {
        const ValueRows in = workspace.rows(op.in), out = workspace.rows(op.out);
        workspace.for_each_row(out.count, op.in.width,
                               [&](int t, int) { std::copy_n(in[workspace.batch.outputs[t]], op.in.width, out[t]); });
    }

    const Graph& graph_;
    const Weights& weights_;
    const Kernels& kernels_;
    HostValues values_;
    ThreadScratch scratch_;
    MatMulRunner matmul_;
    AttentionRunner attention_;
};

class CpuResidence final : public Residence {
public:
    CpuResidence(const Graph& graph, const LoadOptions& options) : weights_(graph, chosen_tier(), options) {}

    bool reads_source() const override { return weights_.reads_source(); }

    std::unique_ptr<PageStore> make_pages(const Graph& graph) const override {
        return std::make_unique<HostPages>(graph, weights_.kernels.lanes);
    }

    std::unique_ptr<Executor> compile(const Graph& graph, PageStore& pages, int max_tokens) const override {
        return std::make_unique<CpuExecutor>(graph, weights_, static_cast<HostPages&>(pages), max_tokens);
    }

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
