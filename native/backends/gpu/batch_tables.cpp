#include "backends/gpu/batch_tables.h"

#include <bit>

namespace llama::gpu {
namespace {

constexpr std::array kv_pools{Pool::full, Pool::window, Pool::encoded};

void write_token(const MicroBatch& batch, int row, Token& token) {
    using By = op::Lookup::By;
    for (const By by : {By::token, By::position, By::segment})
        token.indices[static_cast<int>(by)] = batch.index(by, row);
    for (int axis = 0; axis < 4; ++axis) token.axes[axis] = batch.position(row, axis);
}

// A page that is being written belongs to one sequence.
bool are_single_steps(std::span<const Run> runs) {
    std::array<PageId, 64> own_pages;
    if (runs.size() > own_pages.size()) return false;
    for (size_t i = 0; i < runs.size(); ++i) {
        const auto pages = runs[i].pages[runs[i].pages[Pool::full].empty() ? Pool::window : Pool::full];
        if (runs[i].n_rows > 1 || pages.empty() || std::ranges::count(std::span(own_pages).first(i), pages.back()) > 0)
            return false;
        own_pages[i] = pages.back();
    }
    return true;
}

} // namespace

Shape::Shape(const Graph& graph, const MicroBatch& batch)
    : begin(batch.ops_of(graph).data() - graph.ops.data()), end(begin + batch.ops_of(graph).size()), n_tokens(0),
      n_first_rows(batch.n_first_rows()), n_outputs(batch.outputs.size()), n_runs(batch.runs.size()), longest_run(0),
      most_slots(128), most_pages(0), single_steps(are_single_steps(batch.runs)), has_tokens(batch.tokens),
      has_vectors(batch.vectors), wants_result(batch.result), wants_embeddings(batch.embeddings),
      observed(batch.observe), shows_routes(batch.observe_routes) {
    for (const Run& run : batch.runs) {
        n_tokens += run.n_rows;
        longest_run = std::max<uint>(longest_run, run.n_rows);
        most_slots = std::max<uint>(
            {most_slots, static_cast<uint>(run.first_slot + run.n_rows), static_cast<uint>(run.n_encoded)});
        for (const Pool pool : kv_pools) most_pages += run.pages[pool].size();
    }
    most_slots = std::bit_ceil(most_slots);
    most_pages = std::bit_ceil(std::max(most_pages, 256u));
}

size_t bytes_of_tables(const Shape& shape) {
    return locate_tables(shape, 0).pages + shape.most_pages * sizeof(Address);
}

Batch locate_tables(const Shape& shape, Address start) {
    const Address runs = start + shape.n_tokens * sizeof(Token);
    return {start, runs, runs + shape.n_runs * sizeof(TokenRun)};
}

void write_tables(const MicroBatch& batch, const DevicePages& pages, std::byte* start) {
    auto* const tokens = reinterpret_cast<Token*>(start);
    auto* const runs = reinterpret_cast<TokenRun*>(tokens + batch.runs.back().first_row + batch.runs.back().n_rows);
    auto* const addresses = reinterpret_cast<Address*>(runs + batch.runs.size());
    uint n_addresses = 0;
    for (uint index = 0; index < batch.runs.size(); ++index) {
        const Run& run = batch.runs[index];
        TokenRun& entry = runs[index] = {};
        entry.first_row = run.first_row, entry.n_rows = run.n_rows, entry.first_slot = run.first_slot;
        entry.n_encoded = run.n_encoded, entry.first_seen = run.first_seen;
        entry.ahead_in_windows = run.lookahead != Lookahead::nowhere;
        entry.ahead_in_full = run.lookahead == Lookahead::everywhere;
        if (pages.has(Pool::state) && !run.pages[Pool::state].empty()) {
            entry.state = pages.address(Pool::state, run.pages[Pool::state].front());
        }
        for (int row = run.first_row; row < run.first_row + run.n_rows; ++row) {
            write_token(batch, row, tokens[row]);
            tokens[row].run = index;
        }

        for (const Pool pool : kv_pools) {
            if (!pages.has(pool)) continue;
            const auto ids = run.pages[pool];
            entry.pages[static_cast<int>(pool)] = n_addresses;
            for (const PageId id : ids) addresses[n_addresses++] = id < 0 ? 0 : pages.address(pool, id);
            // A decoder's slots go on beyond the encoder's pages, which it does not write.
            for (int i = 0, slot = run.first_slot; i < run.n_rows && slot / page_slots < std::ssize(ids); ++i, ++slot) {
                const PageId id = ids[slot / page_slots];
                tokens[run.first_row + i].slots[static_cast<int>(pool)] =
                    id < 0 ? 0 : pages.address(pool, id, slot % page_slots);
            }
        }
    }
}

} // namespace llama::gpu
