#include "backends/placement/hosting.h"

#include "backends/gpu/backend.h"
#include "backends/gpu/hosted/stream.h"
#include "backends/gpu/packing.h"
#include "backends/placement/search.h"

namespace llama::placement {
namespace {

// A hosted layer costs a wait in every step, and an upload in every prompt. So once the cache has this share of the
// experts, more room goes to keeping other layers whole.
constexpr double ample_cache = 2.0 / 3;

using MatrixGroup = std::vector<const Weight*>;

class HostingPlanner {
public:
    HostingPlanner(const Graph& graph, size_t room, const gpu::Hosting& wanted)
        : graph_(graph), room_(room), wanted_(wanted), all_bytes_(gpu::bytes_of_weights(graph)) {
        find_groups();
    }

    std::optional<HostingPlan> plan(bool caches) const {
        // Without a stream, whole layers on the host serve as well as dense matrices would.
        const int most = wanted_.longest_segment > 0 ? static_cast<int>(groups_.size()) : n_banks_;
        const auto suffices = [&](int count) {
            const std::optional<HostingPlan> tried = with(count, caches);
            if (!tried || !caches || count >= n_banks_) return tried.has_value();
            return tried->hosting.n_slots >= ample_cache * groups_.front().front()->experts;
        };
        if (most == 0) return {};
        const int count = most - largest(most - 1, [&](int n_kept) { return suffices(most - n_kept); });
        const std::optional<HostingPlan> found = with(count, caches);
        return found && (found->hosting.n_slots > 0 || wanted_.longest_segment > 0) ? found : std::nullopt;
    }

private:
    // In the order in which they give way: each layer's experts, each MLP, and then the layers' other products.
    void find_groups() {
        std::map<int, MatrixGroup> banks; // by choice
        std::vector<MatrixGroup> mlps, others;
        for (const Op& op : graph_.ops) {
            const auto* const matmul = std::get_if<op::MatMul>(&op);
            if (!matmul) continue;
            const Seat& seat = matmul->products.front().linear.weight->seat;
            if (seat.layer < 0) continue;
            MatrixGroup& group =
                matmul->experts ? banks[matmul->experts.id] : (seat.in_mlp ? mlps : others).emplace_back();
            for (const auto& [weight, use] : weights_of(op)) {
                if (use.multiplied) group.push_back(weight);
            }
        }
        for (const auto& [choice, group] : banks) groups_.push_back(group);
        n_banks_ = static_cast<int>(groups_.size());
        groups_.insert(groups_.end(), mlps.begin(), mlps.end());
        groups_.insert(groups_.end(), others.begin(), others.end());
        // A router, say, frees too little to be worth a wait.
        const auto is_small = [&](const MatrixGroup& group) {
            const size_t rows = group.front()->n_rows();
            return group.size() == 1 && std::min<size_t>(rows, group.front()->columns) * 4 < size_t(graph_.input_width);
        };
        groups_.erase(std::remove_if(groups_.begin() + n_banks_, groups_.end(), is_small), groups_.end());
    }

    // With the first `count` groups on the host, and the largest cache that then fits.
    std::optional<HostingPlan> with(int count, bool caches) const {
        HostingPlan plan{.hosting = wanted_, .n_expert_layers = std::min(count, n_banks_)};
        for (int i = 0; i < count; ++i) {
            plan.hosting.matrices.insert(groups_[i].begin(), groups_[i].end());
            if (i >= n_banks_) plan.n_dense_matrices += static_cast<int>(groups_[i].size());
        }
        for (const Weight* matrix : plan.hosting.matrices) plan.hosted_bytes += gpu::packed_bytes(*matrix);

        std::vector<gpu::HostedBlock> blocks = gpu::find_blocks(graph_, plan.hosting.matrices);
        if (wanted_.longest_segment > 0)
            plan.borrowing_bytes = gpu::WeightStream::measure(blocks, wanted_.longest_segment);
        const size_t taken = all_bytes_ - plan.hosted_bytes + plan.borrowing_bytes;
        if (taken > room_) return {};

        std::erase_if(blocks, [](const gpu::HostedBlock& block) { return !block.experts; });
        if (!caches || blocks.empty() || !std::ranges::all_of(blocks, gpu::can_be_cached)) return plan;
        const auto bytes_for = [&](int n_slots) {
            size_t bytes = 0;
            for (const gpu::HostedBlock& block : blocks) bytes += gpu::bytes_of_cache(block, n_slots);
            return bytes;
        };
        plan.hosting.n_slots =
            largest(blocks.front().n_experts() - 1, [&](int n_slots) { return taken + bytes_for(n_slots) <= room_; });
        plan.borrowing_bytes += bytes_for(plan.hosting.n_slots);
        return plan;
    }

    const Graph& graph_;
    const size_t room_;
    const gpu::Hosting& wanted_;
    const size_t all_bytes_;
    std::vector<MatrixGroup> groups_; // of matrices that go together
    int n_banks_ = 0;                 // of those, which come first
};

} // namespace

std::optional<HostingPlan> plan_hosting(const Graph& graph, size_t room, const gpu::Hosting& wanted, bool caches) {
    return HostingPlanner(graph, room, wanted).plan(caches);
}

} // namespace llama::placement
