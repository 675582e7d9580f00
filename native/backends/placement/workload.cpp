#include "backends/placement/workload.h"

#include <algorithm>
#include <cmath>

namespace llama::placement {
namespace {

class WorkCounter {
public:
    WorkCounter(const Graph& graph, const Plan& plan, const Demand& context, int n_tokens, int depth)
        : graph_(graph), plan_(plan), memory_(with_types(graph.memory, context)), depth_(depth), n_rows_(n_tokens),
          n_batches_(std::ceil(n_rows_ / context.n_ubatch)) {}

    std::vector<Workload> count() && {
        for (size_t i = n_rows_ == 1 ? graph_.n_encoder_ops : 0; i < graph_.ops.size(); ++i) {
            const Op& op = graph_.ops[i];
            if (std::holds_alternative<op::KeepOutputs>(op)) n_rows_ = n_batches_ = 1;
            if (plan_.sites[i] == everywhere) continue;
            site_ = plan_.sites[i];
            Workload& rest = total(Kind::rest);
            rest.calls += n_batches_;
            for (const Value value : values_of(op)) rest.values += n_rows_ * value.width;
            std::visit([&](const auto& specific) { add(specific); }, op);
        }
        return std::move(totals_);
    }

private:
    using Kind = Workload::Kind;

    Workload& total(Kind kind, Type type = Type::f32, bool hosted = false) {
        const auto found = std::ranges::find_if(totals_, [&](const Workload& work) {
            return work.site == site_ && work.kind == kind && work.type == type && work.hosted == hosted;
        });
        return found != totals_.end() ? *found : totals_.emplace_back(Workload{site_, kind, type, hosted});
    }

    void add(const op::MatMul& op) {
        for (const op::MatMul::Product& product : op.products) {
            add_matrix(op, *product.linear.weight);
            if (product.gate) add_matrix(op, *product.gate.weight);
        }
    }

    void add_matrix(const op::MatMul& op, const Weight& weight) {
        const bool hosted = plan_.parts[site_].hosted.hosting.matrices.contains(&weight);
        Workload& work = total(op.experts ? Kind::experts : Kind::products, weight.type, hosted);
        const double unread = std::pow(1 - 1.0 * op.choices() / weight.experts, n_rows_ / n_batches_);
        work.calls += n_batches_;
        work.bytes += n_batches_ * (1 - unread) * static_cast<double>(weight.bytes());
        work.multiply_adds += n_rows_ * op.choices() * weight.rows * weight.columns;
    }

    void add(const op::Attention& op) {
        const KvShape& cache = memory_.caches[op.cache];
        double most = cache.window > 0 ? cache.window : depth_ + n_rows_;
        if (op.sparsity.chosen) most = std::min(most, 1.0 * op.sparsity.chosen.width * op.sparsity.size);
        // How many slots the first `count` tokens of a sequence see between them.
        const auto seen_by = [&](double count) {
            const double growing = std::min(count, most);
            return growing * (growing + 1) / 2 + (count - growing) * most;
        };
        const double n_pairs = seen_by(depth_ + n_rows_) - seen_by(depth_);
        const double slot_bytes = static_cast<double>(cache.n_heads * (cache.key_bytes() + cache.value_bytes()));
        Workload& work = total(Kind::attention);
        work.calls += n_batches_;
        work.bytes += n_batches_ * n_pairs / n_rows_ * slot_bytes;
        work.multiply_adds += n_pairs * op.queries.width / cache.key_size * (cache.key_size + cache.value_size);
    }

    void add([[maybe_unused]] const auto& op) {
        if constexpr (requires { op.heads.state_floats(); }) {
            const double floats = static_cast<double>(op.heads.state_floats());
            Workload& work = total(Kind::scans);
            work.calls += n_batches_;
            work.bytes += n_batches_ * floats * sizeof(float);
            work.multiply_adds += n_rows_ * floats * op.passes;
        }
    }

    const Graph& graph_;
    const Plan& plan_;
    const MemoryLayout memory_;
    const double depth_;
    double n_rows_, n_batches_; // that reach the op
    Site site_ = host;          // of the op
    std::vector<Workload> totals_;
};

} // namespace

std::vector<Workload> count_work(const Graph& graph, const Plan& plan, const Demand& context, int n_tokens, int depth) {
    return WorkCounter(graph, plan, context, n_tokens, depth).count();
}

} // namespace llama::placement
