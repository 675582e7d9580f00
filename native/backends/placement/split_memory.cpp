#include "backends/placement/split_memory.h"

#include <cstring>

#include "base/error.h"

namespace llama::placement {

SplitLayout::SplitLayout(const Graph& graph, std::span<const Site> sites, int n_sites)
    : layouts(n_sites), caches(graph.memory.caches.size()) {
    for (size_t i = 0; i < graph.ops.size(); ++i) {
        if (const int* const cache = cache_of(graph.ops[i])) caches[*cache].site = sites[i];
        if (const size_t* const state = state_of(graph.ops[i])) states[*state].site = sites[i];
    }
    const auto add_span = [&](Pool pool, Site site, auto grow) {
        const size_t offset = layouts[site].slot_bytes(pool), place = grow(layouts[site]);
        spans[pool].push_back({site, offset, layouts[site].slot_bytes(pool) - offset});
        return place;
    };
    for (size_t i = 0; i < caches.size(); ++i) {
        const KvShape& shape = graph.memory.caches[i];
        caches[i].place = add_span(shape.pool(), caches[i].site, [&](MemoryLayout& to) { return to.add_cache(shape); });
    }
    for (auto state = states.begin(); state != states.end(); ++state) {
        const auto next = std::next(state);
        const size_t n_floats = (next == states.end() ? graph.memory.state_floats : next->first) - state->first;
        Home& home = state->second;
        home.place = add_span(Pool::state, home.site, [&](MemoryLayout& to) { return to.add_state(n_floats); });
    }
}

std::optional<Site> SplitLayout::site_of(const Op& op) const {
    if (const int* const cache = cache_of(op)) return caches[*cache].site;
    if (const size_t* const state = state_of(op)) return states.at(*state).site;
    return {};
}

Op SplitLayout::localized(Op op) const {
    if (int* const cache = cache_of(op)) *cache = static_cast<int>(caches[*cache].place);
    if (size_t* const state = state_of(op)) *state = states.at(*state).place;
    return op;
}

void SplitPages::settle(SplitLayout layout, std::span<const std::unique_ptr<Residence>> residences) {
    std::vector<Part> parts;
    for (size_t site = 0; site < residences.size(); ++site) {
        parts.push_back({residences[site]->make_pages(layout.layouts[site])});
    }
    parts_ = std::move(parts);
    layout_ = std::move(layout);
}

std::vector<Site> SplitPages::sites_of(Pool pool) const {
    if (!layout_) fail(Status::internal, "split pages are used before a graph is compiled for them");
    std::vector<Site> sites;
    for (Site site = 0; site < std::ssize(parts_); ++site) {
        if (layout_->layouts[site].uses(pool)) sites.push_back(site);
    }
    return sites;
}

// If one device has no room, those before it keep their parts for the next try.
void SplitPages::add_page(Pool pool) {
    for (const Site site : sites_of(pool)) {
        Part& part = parts_[site];
        if (part.n_pages[pool] > n_pages_[pool]) continue;
        part.store->add_page(pool);
        ++part.n_pages[pool];
    }
    ++n_pages_[pool];
}

void SplitPages::copy_page(Pool pool, PageId from, PageId to) {
    for (const Site site : sites_of(pool)) at(site).copy_page(pool, from, to);
}

void SplitPages::zero_page(Pool pool, PageId page) {
    for (const Site site : sites_of(pool)) at(site).zero_page(pool, page);
}

void SplitPages::release_pages() {
    n_pages_ = {};
    for (Part& part : parts_) {
        part.store->release_pages();
        part.n_pages = {};
    }
}

void SplitPages::read_slot(Pool pool, PageId page, int slot, std::byte* out) const {
    std::vector<std::byte> own;
    for (const Site site : sites_of(pool)) {
        own.resize(layout_->layouts[site].slot_bytes(pool));
        parts_[site].store->read_slot(pool, page, slot, own.data());
        std::byte* common = out;
        for (const SplitLayout::Span& span : layout_->spans[pool]) {
            if (span.site == site) std::memcpy(common, own.data() + span.offset, span.size);
            common += span.size;
        }
    }
}

void SplitPages::write_slot(Pool pool, PageId page, int slot, const std::byte* in) {
    std::vector<std::byte> own;
    for (const Site site : sites_of(pool)) {
        own.resize(layout_->layouts[site].slot_bytes(pool));
        const std::byte* common = in;
        for (const SplitLayout::Span& span : layout_->spans[pool]) {
            if (span.site == site) std::memcpy(own.data() + span.offset, common, span.size);
            common += span.size;
        }
        at(site).write_slot(pool, page, slot, own.data());
    }
}

} // namespace llama::placement
