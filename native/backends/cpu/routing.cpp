#include "backends/cpu/routing.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <span>

namespace llama::cpu {
namespace {

constexpr float lowest = -std::numeric_limits<float>::infinity();

// Moves the `count` best indices to the front, best first. The rest keep their order.
void bring_forward(std::span<int> indices, const float* ranks, int count) {
    for (auto place = indices.begin(); place != indices.begin() + count; ++place) {
        const auto best = std::ranges::max_element(place, indices.end(), {}, [&](int i) { return ranks[i]; });
        std::rotate(place, best, best + 1);
    }
}

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

// Routes one token at a time.
class Router {
public:
    static size_t scratch_bytes(const op::Route& op) {
        return (op.logits.width + op.routing.n_groups) * 2 * sizeof(float);
    }

    Router(const op::Route& op, const Weights& weights, float* scratch)
        : op_(op), n_experts_(op.logits.width), bias_(weights.floats(op.bias)),
          scales_(weights.floats(op.expert_scales)), ranks_(scratch), group_ranks_(ranks_ + n_experts_),
          order_(reinterpret_cast<int*>(group_ranks_ + op.routing.n_groups), n_experts_),
          groups_(order_.data() + n_experts_, op.routing.n_groups) {}

    void route(const float* logits, float* experts, float* shares) {
        const bool is_limited = op_.routing.n_open_groups < op_.routing.n_groups;
        std::iota(order_.begin(), order_.end(), 0);
        // Scores rise with the logits, so the usual router needs none to choose.
        const float* const ranks = bias_ || is_limited ? rank(logits) : logits;
        if (is_limited) close_worst_groups();
        bring_forward(order_, ranks, op_.experts.width);

        op_.routing.sigmoid ? share_by_sigmoid(logits, shares) : share_by_softmax(logits, shares);
        for (int choice = 0; choice < op_.experts.width; ++choice) {
            experts[choice] = static_cast<float>(order_[choice]);
            shares[choice] *= op_.routing.scale * (scales_ ? scales_[order_[choice]] : 1);
        }
    }

private:
    const float* rank(const float* logits) {
        const float top = *std::max_element(logits, logits + n_experts_);
        for (int e = 0; e < n_experts_; ++e) {
            ranks_[e] = op_.routing.sigmoid ? sigmoid(logits[e]) : std::exp(logits[e] - top);
        }
        const float total = op_.routing.sigmoid ? 1 : std::accumulate(ranks_, ranks_ + n_experts_, 0.0f);
        for (int e = 0; e < n_experts_; ++e) ranks_[e] = ranks_[e] / total + (bias_ ? bias_[e] : 0);
        return ranks_;
    }

    void close_worst_groups() {
        const int size = n_experts_ / op_.routing.n_groups;
        for (int group = 0; group < op_.routing.n_groups; ++group) {
            float best = lowest, second = lowest;
            for (const float rank : std::span(ranks_ + group * size, size)) {
                second = std::max(second, std::min(best, rank));
                best = std::max(best, rank);
            }
            group_ranks_[group] = op_.routing.sigmoid && size > 1 ? best + second : best;
            groups_[group] = group;
        }
        bring_forward(groups_, group_ranks_, op_.routing.n_open_groups);
        for (const int group : groups_.subspan(op_.routing.n_open_groups))
            std::fill_n(ranks_ + group * size, size, lowest);
    }

    void share_by_softmax(const float* logits, float* shares) const {
        const int n_chosen = op_.experts.width;
        const auto among = order_.first(op_.normalize ? n_chosen : n_experts_);
        const float top = logits[std::ranges::max(among, {}, [&](int e) { return logits[e]; })];
        float total = 0;
        for (int i = 0; i < std::ssize(among); ++i) {
            const float share = std::exp(logits[among[i]] - top);
            if (i < n_chosen) shares[i] = share;
            total += share;
        }
        for (int choice = 0; choice < n_chosen; ++choice) shares[choice] /= total;
    }

    void share_by_sigmoid(const float* logits, float* shares) const {
        float total = 1e-20f; // Every score may be zero.
        for (int choice = 0; choice < op_.experts.width; ++choice)
            total += shares[choice] = sigmoid(logits[order_[choice]]);
        for (int choice = 0; op_.normalize && choice < op_.experts.width; ++choice) shares[choice] /= total;
    }

    const op::Route& op_;
    const int n_experts_;
    const float *bias_, *scales_;
    float *ranks_, *group_ranks_;
    std::span<int> order_, groups_;
};

} // namespace

void run(const op::Route& op, const Workspace& workspace) {
    const ValueRows logits = workspace.rows(op.logits);
    const ValueRows experts = workspace.rows(op.experts), shares = workspace.rows(op.shares);
    workspace.scratch.prepare(Router::scratch_bytes(op), workspace.batch.threads);
    workspace.for_each_row(logits.count, op.logits.width * op.experts.width, [&](int t, int thread) {
        Router(op, workspace.weights, workspace.scratch.of<float>(thread)).route(logits[t], experts[t], shares[t]);
    });
}

void run(const op::MixExperts& op, const Workspace& workspace) {
    const ValueRows results = workspace.rows(op.results), shares = workspace.rows(op.shares);
    const ValueRows residual = workspace.rows(op.residual), out = workspace.rows(op.out);
    workspace.for_each_row(out.count, op.results.width, [&](int t, int) {
        workspace.kernels.mix(results[t], shares[t], op.shares.width, op.scale, residual[t], op.out.width, out[t]);
    });
}

} // namespace llama::cpu
