#include "backends/placement/split_residence.h"

#include <algorithm>
#include <tuple>

#include "backends/placement/split_graph.h"
#include "graph/pieces.h"

namespace llama::placement {
namespace {

using Residences = std::vector<std::unique_ptr<Residence>>; // by site

class SplitExecutor final : public Executor {
public:
    SplitExecutor(const Graph& whole, SplitGraph graph, const Residences& residences, SplitPages& pages, int max_tokens)
        : graph_(std::move(graph)), residences_(residences), executors_(residences.size()), cutter_(whole, max_tokens) {
        for (Site site = 0; site < std::ssize(residences); ++site) {
            const Graph& part = graph_.parts[site];
            if (!part.ops.empty()) executors_[site] = residences[site]->compile(part, pages.at(site), max_tokens);
            turns_recur_ |= std::ranges::count(graph_.turns, site, &SplitGraph::Turn::site) > 1;
        }
    }

    // A device keeps the values of only one piece from one of its turns to the next.
    void run(const MicroBatch& batch) override {
        if (!turns_recur_) return take_turns(batch);
        for (const MicroBatch& piece : cutter_.cut(batch)) take_turns(piece);
    }

private:
    void take_turns(const MicroBatch& batch) {
        MicroBatch own = batch;
        for (const SplitGraph::Turn& turn : graph_.turns) {
            if (turn.stage != batch.stage) continue;
            if ((turn.for_outputs && batch.outputs.empty()) || (turn.for_result && !batch.result)) return;
            own.stretch = turn.stretch;
            Executor& executor = *executors_[turn.site];
            if (turns_recur_ || std::ssize(batch.positions) <= residences_[turn.site]->longest_segment()) {
                executor.run(own);
            } else {
                for (const MicroBatch& piece : cutter_.cut(own)) executor.run(piece);
            }
        }
    }

    const SplitGraph graph_;
    const Residences& residences_;
    std::vector<std::unique_ptr<Executor>> executors_; // by site
    Cutter cutter_;
    bool turns_recur_ = false;
};

// Which sites have each weight. One that has it only as a table, say, cannot multiply by it.
class Holdings {
public:
    void add(const SplitGraph& graph) {
        for (Site site = 0; site < std::ssize(graph.parts); ++site) {
            for (const Op& op : graph.parts[site].ops) {
                for (const UsedWeight& used : weights_of(op)) sites_[key_of(used)].set(site);
                has_experts_on_host_ |= site == host && runs_experts(op);
            }
        }
    }

    // For each op. New weights may go anywhere, but a draft head's experts stay on the host if any of the model's do.
    std::vector<SiteSet> sites_for(const Graph& graph) const {
        std::vector<SiteSet> allowed;
        bool are_experts_new = true;
        for (const Op& op : graph.ops) {
            SiteSet& sites = allowed.emplace_back(any_site);
            for (const UsedWeight& used : weights_of(op)) {
                if (const auto found = sites_.find(key_of(used)); found != sites_.end()) sites &= found->second;
            }
            if (runs_experts(op) && !sites.all()) are_experts_new = false;
        }
        for (size_t i = 0; are_experts_new && has_experts_on_host_ && i < allowed.size(); ++i) {
            if (runs_experts(graph.ops[i])) allowed[i] = only(host);
        }
        return allowed;
    }

private:
    using Key = std::tuple<const Weight*, bool, bool>;
    static Key key_of(const UsedWeight& used) { return {used.weight, used.use.multiplied, used.use.looked_up}; }

    std::map<Key, SiteSet> sites_;
    bool has_experts_on_host_ = false;
};

size_t bytes_in(const Graph& graph) {
    size_t bytes = 0;
    for (const auto& [weight, use] : weights_of(graph)) bytes += use.multiplied ? weight->bytes() : 0;
    return bytes;
}

class SplitResidence final : public Residence {
public:
    SplitResidence(Residences residences, Holdings holdings)
        : residences_(std::move(residences)), holdings_(std::move(holdings)) {}

    bool reads_source() const override { return std::ranges::any_of(residences_, &Residence::reads_source); }

    std::unique_ptr<Residence> extend(const Graph& graph) const override {
        const std::vector<Site> sites = sites_of(graph, {});
        const SplitGraph split = split_graph(graph, sites, SplitLayout(graph, sites, n_sites()));
        Residences extended;
        for (Site site = 0; site < n_sites(); ++site) extended.push_back(residences_[site]->extend(split.parts[site]));
        Holdings holdings = holdings_;
        holdings.add(split);
        return std::make_unique<SplitResidence>(std::move(extended), std::move(holdings));
    }

    std::unique_ptr<PageStore> make_pages(const MemoryLayout&) const override { return std::make_unique<SplitPages>(); }

    std::unique_ptr<Executor> compile(const Graph& graph, PageStore& store, int max_tokens) const override {
        auto& pages = static_cast<SplitPages&>(store);
        const std::vector<Site> sites = sites_of(graph, pages.layout());
        if (!pages.layout()) pages.settle(SplitLayout(graph, sites, n_sites()), residences_);
        SplitGraph split = split_graph(graph, sites, *pages.layout(), std::max(max_tokens, longest_segment()));
        return std::make_unique<SplitExecutor>(graph, std::move(split), residences_, pages, max_tokens);
    }

    int longest_segment() const override {
        int longest = 0;
        for (const auto& residence : residences_) longest = std::max(longest, residence->longest_segment());
        return longest;
    }

    std::string remark() const override {
        std::string all;
        for (const auto& residence : residences_) all += residence->remark();
        return all;
    }

    // The last site's, since one figure cannot serve for all.
    Limits measure_limits(ThreadPool& threads) const override { return residences_.back()->measure_limits(threads); }

private:
    int n_sites() const { return static_cast<int>(residences_.size()); }

    std::vector<Site> sites_of(const Graph& graph, const std::optional<SplitLayout>& memory) const {
        std::vector<SiteSet> allowed = holdings_.sites_for(graph);
        for (size_t i = 0; memory && i < allowed.size(); ++i) {
            if (const std::optional<Site> site = memory->site_of(graph.ops[i])) allowed[i] = only(*site);
        }
        return choose_sites(graph, allowed);
    }

    const Residences residences_;
    const Holdings holdings_;
};

} // namespace

std::unique_ptr<Residence> load_split(const Graph& graph, std::span<const Site> sites,
                                      std::span<const Backend* const> backends, const LoadOptions& options) {
    const SplitGraph split = split_graph(graph, sites, SplitLayout(graph, sites, static_cast<int>(backends.size())));
    double total = 1, done = 0;
    for (const Graph& part : split.parts) total += static_cast<double>(bytes_in(part));

    Residences residences;
    for (const Graph& part : split.parts) {
        const double share = static_cast<double>(bytes_in(part)) / total;
        LoadOptions own = options.for_part(done, share);
        own.lock = options.lock && share > 0;
        residences.push_back(backends[residences.size()]->load(part, own));
        done += share;
    }
    Holdings holdings;
    holdings.add(split);
    return std::make_unique<SplitResidence>(std::move(residences), std::move(holdings));
}

} // namespace llama::placement
