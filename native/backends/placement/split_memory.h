// A graph's caches and states, shared out among devices.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/placement/sites.h"
#include "graph/backend.h"

namespace llama::placement {

// Each cache and state lies with the ops that use it.
struct SplitLayout {
    // Where one lies: its site, and its index or offset in that site's layout.
    struct Home {
        Site site;
        size_t place;
    };

    // Neighbouring bytes of a slot's common form that one site holds.
    struct Span {
        Site site;
        size_t offset; // in the site's own slot
        size_t size;
    };

    SplitLayout(const Graph& graph, std::span<const Site> sites, int n_sites);

    // Of the op's cache or state, if it has one.
    std::optional<Site> site_of(const Op& op) const;
    // The op as its site's layout has it.
    Op localized(Op op) const;

    std::vector<MemoryLayout> layouts; // by site
    std::vector<Home> caches;
    std::map<size_t, Home> states;
    ByPool<std::vector<Span>> spans; // in the order of the common form
};

// One page on each device that has a part of its pool, under the same id.
class SplitPages final : public PageStore {
public:
    // Only a graph's ops tell where its memory belongs, so the first one that is compiled for these pages settles it.
    void settle(SplitLayout layout, std::span<const std::unique_ptr<Residence>> residences);
    const std::optional<SplitLayout>& layout() const { return layout_; }
    PageStore& at(Site site) { return *parts_[site].store; }

    void add_page(Pool pool) override;
    void copy_page(Pool pool, PageId from, PageId to) override;
    void zero_page(Pool pool, PageId page) override;
    void release_pages() override;
    void read_slot(Pool pool, PageId page, int slot, std::byte* out) const override;
    void write_slot(Pool pool, PageId page, int slot, const std::byte* in) override;

private:
    struct Part {
        std::unique_ptr<PageStore> store;
        ByPool<int> n_pages = {};
    };

    // Those that have a part of the pool.
    std::vector<Site> sites_of(Pool pool) const;

    std::optional<SplitLayout> layout_;
    std::vector<Part> parts_; // by site
    ByPool<int> n_pages_ = {};
};

} // namespace llama::placement
