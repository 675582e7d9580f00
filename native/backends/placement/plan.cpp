#include "backends/placement/plan.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "backends/gpu/backend.h"
#include "backends/placement/search.h"
#include "backends/placement/split_graph.h"
#include "base/arithmetic.h"

namespace llama::placement {
namespace {

// Enough for a sequence's guesses. A micro-batch that wants more logits draws on the margin.
constexpr int usual_outputs = 32;
// By then computing a segment takes about as long as uploading its weights. Each token more takes a little memory.
constexpr int usual_segment = 4096, least_pieces_in_segment = 8;

// A window's pages last until a whole segment has run.
size_t bytes_beside_weights(const Plan::Part& part, Demand context, int longest_segment) {
    context.n_ubatch = std::max(context.n_ubatch, longest_segment);
    return part.scratch_bytes + bytes_of_context(part.memory, context);
}

bool has_room(const Plan& plan, std::span<const size_t> room, const Demand& context) {
    for (size_t gpu = 0; gpu < room.size(); ++gpu) {
        const Plan::Part& part = plan.parts[gpu + 1];
        const size_t beside = bytes_beside_weights(part, context, plan.longest_segment);
        if (part.weight_bytes + part.hosted.borrowing_bytes + beside > room[gpu]) return false;
    }
    return true;
}

// The weight that ties an op to a layer. Other ops go beside these.
const Weight* anchor_of(const Op& op) {
    if (const auto* const matmul = std::get_if<op::MatMul>(&op)) return matmul->products.front().linear.weight;
    const auto* const norm = std::get_if<op::Norm>(&op);
    return norm ? norm->gain : nullptr;
}

// One way to share a model out.
struct Layout {
    std::vector<Site> layers; // and lastly the output's
    int n_host_expert_layers;
};

class Planner {
public:
    Planner(const Graph& graph, std::span<const size_t> room, const Wishes& wishes, const Graph* draft_head)
        : graph_(graph), room_(room), wishes_(wishes), draft_head_(wishes.context.drafts ? draft_head : nullptr) {
        graph_.memory = with_types(graph.memory, wishes.context);
        find_layers();
        for (const Op& op : graph_.ops) obstacles_.push_back(gpu::obstacle_to(op, graph_.memory));
        n_wanted_ = room.empty() ? 0 : std::min(wishes.n_gpu_layers, n_layers_);
    }

    // A token reads only a few of a layer's experts, but all of the rest. So they are the first to give way.
    Plan plan() const {
        if (n_wanted_ == 0) return plan_of(shared({}, 0, 0));
        if (may_host() && !with_all_wanted(0)) {
            std::optional<Plan> hosted = wishes_.shortest_segment ? with_hosting(longest_segment()) : std::nullopt;
            if (hosted || (hosted = with_hosting(0))) return *hosted;
        }
        const bool has_experts = std::ranges::any_of(graph_.ops, runs_experts);
        const int most_kept = has_experts ? n_layers_ - std::min(wishes_.n_host_expert_layers, n_layers_) : 0;
        const int n_kept =
            largest(most_kept, [&](int count) { return with_all_wanted(n_layers_ - count).has_value(); });
        const std::optional<Layout> whole = with_all_wanted(n_layers_ - n_kept);
        return plan_of(whole ? *whole : with_all_that_fit(n_layers_));
    }

private:
    // An encoder's texts cannot be cut into pieces.
    bool may_host() const {
        return (wishes_.expert_cache || wishes_.shortest_segment) && n_wanted_ == n_layers_ &&
               wishes_.n_host_expert_layers == 0 && graph_.n_encoder_ops == 0;
    }

    int longest_segment() const {
        const Demand& context = wishes_.context;
        return std::min(context.n_ctx, std::max(usual_segment, least_pieces_in_segment * context.n_ubatch));
    }

    // Every layer runs on a GPU, which leaves on the host the matrices that it has no room for.
    std::optional<Plan> with_hosting(int longest_segment) const {
        const std::vector<float> by_room(room_.begin(), room_.end());
        if (std::ranges::max(by_room) == 0) return {};
        Plan plan = plan_of(shared(wishes_.shares.empty() ? by_room : wishes_.shares, n_layers_, 0));
        plan.longest_segment = longest_segment;
        const gpu::Hosting wanted{.mode = wishes_.expert_cache.value_or(gpu::CacheMode::background),
                                  .longest_segment = longest_segment,
                                  .shortest_segment = wishes_.shortest_segment.value_or(0)};
        const SplitGraph split = split_of(plan);
        for (Site site = host + 1; site < std::ssize(plan.parts); ++site) {
            Plan::Part& part = plan.parts[site];
            const size_t room = room_[site - 1], beside = bytes_beside_weights(part, wishes_.context, longest_segment);
            if (part.weight_bytes + beside <= room) continue;
            std::optional<HostingPlan> hosted = plan_hosting(split.parts[site], room - std::min(beside, room), wanted,
                                                             wishes_.expert_cache.has_value());
            if (!hosted) return {};
            part.hosted = std::move(*hosted);
            part.weight_bytes -= part.hosted.hosted_bytes;
            plan.n_host_expert_layers += part.hosted.n_expert_layers;
        }
        return plan;
    }

    SplitGraph split_of(const Plan& plan) const {
        return split_graph(graph_, plan.sites, SplitLayout(graph_, plan.sites, static_cast<int>(plan.parts.size())));
    }

    // An encoder's layers count with a decoder's. The output is all that follows the last.
    void find_layers() {
        std::map<std::pair<bool, int>, int> numbers;
        size_t end = 0;
        for (const Op& op : graph_.ops) {
            const Weight* const anchor = anchor_of(op);
            if (!anchor || anchor->seat.layer < 0) {
                layers_.push_back(layers_.empty() ? 0 : layers_.back());
                continue;
            }
            const std::pair layer{anchor->seat.in_encoder, anchor->seat.layer};
            layers_.push_back(numbers.try_emplace(layer, static_cast<int>(numbers.size())).first->second);
            end = layers_.size();
        }
        n_layers_ = static_cast<int>(numbers.size());
        while (end < layers_.size() && !anchor_of(graph_.ops[end])) ++end;
        std::fill(layers_.begin() + end, layers_.end(), n_layers_);
    }

    // Devices take turns, so one GPU is faster than several. If it takes several, each keeps some room to spare.
    std::optional<Layout> with_all_wanted(int n_host_expert_layers) const {
        if (wishes_.shares.empty()) {
            std::vector<float> alone(room_.size());
            alone[wishes_.main_gpu] = 1;
            for (const std::vector<float>& shares : {alone, std::vector<float>(room_.begin(), room_.end())}) {
                if (const Layout layout = shared(shares, n_wanted_, n_host_expert_layers); fits(layout)) return layout;
            }
        }
        const Layout layout = with_all_that_fit(n_host_expert_layers);
        if (layout.layers[n_layers_ - n_wanted_] != host) return layout;
        return {};
    }

    Layout with_all_that_fit(int n_host_expert_layers) const {
        if (wishes_.shares.empty()) return filled(n_host_expert_layers);
        const auto with = [&](int count) { return shared(wishes_.shares, count, n_host_expert_layers); };
        return with(largest(n_wanted_, [&](int count) { return fits(with(count)); }));
    }

    // The last `count` layers, in proportion.
    Layout shared(std::span<const float> shares, int count, int n_host_expert_layers) const {
        Layout layout{std::vector(n_layers_ + 1, host), n_host_expert_layers};
        const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
        double reached = 0;
        for (int gpu = 0, i = 0; gpu < std::ssize(shares); ++gpu) {
            reached += shares[gpu];
            for (; i < count && (i + 0.5) * total <= reached * count; ++i)
                layout.layers[n_layers_ - count + i] = gpu + 1;
        }
        if (count > 0) layout.layers.back() = layout.layers[n_layers_ - 1];
        return layout;
    }

    // Each GPU, from the last, takes the output if none has yet, and then all the layers that it can.
    Layout filled(int n_host_expert_layers) const {
        Layout layout{std::vector(n_layers_ + 1, host), n_host_expert_layers};
        int n_placed = 0;
        for (Site site = static_cast<Site>(room_.size()); site != host && n_placed < n_wanted_; --site) {
            const auto with = [&](int count) {
                Layout more = layout;
                std::fill_n(more.layers.rbegin() + 1 + n_placed, count, site);
                return more;
            };
            if (layout.layers.back() == host) {
                layout.layers.back() = site;
                if (!fits(with(1))) layout.layers.back() = host;
            }
            const int count = largest(n_wanted_ - n_placed, [&](int tried) { return fits(with(tried)); });
            layout = with(count);
            n_placed += count;
        }
        return layout;
    }

    bool fits(const Layout& layout) const { return has_room(plan_of(layout), room_, wishes_.context); }

    Plan plan_of(const Layout& layout) const {
        Plan plan{{}, std::vector<Plan::Part>(room_.size() + 1), layout.layers.back()};
        plan.n_layers_wanted = n_wanted_;
        for (int layer = 0; layer < n_layers_; ++layer) ++plan.parts[layout.layers[layer]].n_layers;

        std::vector<SiteSet> allowed;
        std::vector<bool> has_host_experts(n_layers_ + 1);
        for (size_t i = 0; i < graph_.ops.size(); ++i) {
            Site site = layout.layers[layers_[i]];
            if (site != host && runs_experts(graph_.ops[i]) && layers_[i] < layout.n_host_expert_layers) {
                has_host_experts[layers_[i]] = true;
                site = host;
            }
            if (site != host && !obstacles_[i].empty()) ++plan.obstacles[obstacles_[i]];
            allowed.push_back(anchor_of(graph_.ops[i]) ? only(site) : any_site);
        }
        plan.n_host_expert_layers = static_cast<int>(std::ranges::count(has_host_experts, true));
        plan.sites = choose_sites(graph_, allowed);
        if (!room_.empty()) measure(plan);
        return plan;
    }

    void measure(Plan& plan) const {
        const Demand& context = wishes_.context;
        const int n_rows = context.n_rows(graph_);
        const int n_outputs =
            context.all_logits ? n_rows : std::min(n_rows, std::max(context.n_sequences, usual_outputs));
        const SplitGraph split = split_of(plan);
        for (Site site = host + 1; site < std::ssize(plan.parts); ++site) {
            const Graph& graph = split.parts[site];
            if (graph.ops.empty()) continue;
            plan.parts[site].weight_bytes = gpu::bytes_of_weights(graph);
            plan.parts[site].scratch_bytes = gpu::bytes_of_scratch(graph, n_rows, n_outputs);
            plan.parts[site].memory = graph.memory;
        }
        if (draft_head_ && plan.output != host) add_draft_head(plan.parts[plan.output], split.parts[host], n_rows);
    }

    // It is loaded later, beside the output, whose weights it shares. Its experts stay on the host if any others do.
    void add_draft_head(Plan::Part& part, const Graph& on_host, int n_rows) const {
        const bool leaves_experts = std::ranges::any_of(on_host.ops, runs_experts);
        const std::vector<UsedWeight> loaded = weights_of(graph_);
        Graph own = *draft_head_;
        std::erase_if(own.ops, [&](const Op& op) {
            return (leaves_experts && runs_experts(op)) ||
                   std::ranges::count(loaded, anchor_of(op), &UsedWeight::weight) > 0;
        });
        part.scratch_bytes += gpu::bytes_of_weights(own) + gpu::bytes_of_scratch(*draft_head_, n_rows, 1);
        for (const KvShape& cache : own.memory.caches) part.memory.add_cache(cache);
    }

    Graph graph_;
    std::span<const size_t> room_;
    const Wishes& wishes_;
    const Graph* draft_head_;            // null unless it is to run
    std::vector<int> layers_;            // by op
    std::vector<std::string> obstacles_; // by op
    int n_layers_ = 0;
    int n_wanted_;
};

} // namespace

Plan make_plan(const Graph& graph, std::span<const size_t> room, const Wishes& wishes, const Graph* draft_head) {
    return Planner(graph, room, wishes, draft_head).plan();
}

size_t room_in(size_t total_bytes, size_t free_bytes) {
    const size_t margin = std::clamp(total_bytes / 16, size_t{384} << 20, size_t{1024} << 20);
    return free_bytes - std::min(free_bytes, margin);
}

int longest_context(const Plan& plan, std::span<const size_t> room, Demand context) {
    const int most = context.n_ctx;
    const int n_pages = largest(divide_up(most, page_slots), [&](int count) {
        context.n_ctx = count * page_slots;
        return has_room(plan, room, context);
    });
    return std::min(std::max(n_pages, 1) * page_slots, most);
}

} // namespace llama::placement
