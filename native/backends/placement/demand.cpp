#include "backends/placement/demand.h"

#include "backends/gpu/backend.h"
#include "base/arithmetic.h"
#include "graph/kv_rows.h"

namespace llama::placement {
namespace {

// Room for all the checkpoints of all a server's sequences could be more than its model takes.
constexpr size_t usual_checkpointers = 4;

} // namespace

// A type that does not suit is the context's to refuse.
MemoryLayout with_types(MemoryLayout memory, const Demand& context) {
    const auto suits = [](Type type, int size) { return is_kv_type(type) && size % info(type).block_size == 0; };
    for (KvShape& cache : memory.caches) {
        if (suits(context.key_type, cache.key_size)) cache.key_type = context.key_type;
        if (suits(context.value_type, cache.value_size)) cache.value_type = context.value_type;
    }
    return memory;
}

ByPool<size_t> pages_of_context(const MemoryLayout& memory, const Demand& context) {
    const auto pages_for = [](size_t n_tokens) { return divide_up(n_tokens, size_t{page_slots}); };
    // Each sequence may end in a part of a page, and has a copy of its state to fall back on.
    const size_t n_sequences = context.n_sequences;
    const size_t n_copies = 2 * n_sequences + context.n_checkpoints * std::min(n_sequences, usual_checkpointers);
    const size_t n_window = n_copies * (pages_for(memory.longest_window()) + 1) + pages_for(context.n_ubatch);

    ByPool<size_t> n_pages;
    n_pages.fill(pages_for(context.n_ctx) + n_sequences);
    // A checkpoint keeps its own copy of the page that it ends in.
    if (!context.whole_windows) n_pages[Pool::window] = std::min(n_pages[Pool::window] + n_copies, n_window);
    n_pages[Pool::state] = n_copies;
    return n_pages;
}

size_t bytes_of_context(MemoryLayout memory, const Demand& context) {
    memory = with_types(std::move(memory), context);
    const ByPool<size_t> n_pages = pages_of_context(memory, context);
    size_t bytes = 0;
    for (const Pool pool : all_pools) bytes += memory.uses(pool) ? gpu::bytes_of_pages(memory, pool, n_pages[pool]) : 0;
    return bytes;
}

} // namespace llama::placement
