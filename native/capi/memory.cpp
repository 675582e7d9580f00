#include <algorithm>

#include "capi/context_handle.h"

using namespace llama;
using namespace llama::capi;

namespace {

Memory& cache_with(llama_memory_t mem, llama_seq_id seq) {
    Memory& cache = idle(mem);
    check_sequence_id(seq, cache.n_sequences());
    return cache;
}

// Also from within an abort callback.
const Memory& cache_to_read(llama_memory_t mem, llama_seq_id seq) {
    check_sequence_id(seq, live(mem).cache.n_sequences());
    return mem->cache;
}

struct Slots {
    int begin, end;
};

Slots slots_in_range(const Memory& cache, int seq, llama_pos p0, llama_pos p1) {
    const auto slot = [&](llama_pos p) { return std::clamp(p - cache.first_position(seq), 0, cache.length(seq)); };
    return {p0 < 0 ? 0 : slot(p0), p1 < 0 ? cache.length(seq) : slot(p1)};
}

} // namespace

llama_memory_t llama_get_memory(const llama_context* ctx) {
    return guard_pointer([&] { return &live(ctx).memory; });
}

void llama_memory_clear(llama_memory_t mem, bool data) {
    guard_void([&] { idle(mem).clear(data); });
}

bool llama_memory_seq_rm(llama_memory_t mem, llama_seq_id seq_id, llama_pos p0, llama_pos p1) {
    return guard(false, [&] {
        const int first = std::max(seq_id, 0);
        Memory& cache = cache_with(mem, first);
        const int last = seq_id < 0 ? cache.n_sequences() - 1 : seq_id;
        for (int seq = first; seq <= last; ++seq) {
            const auto [begin, end] = slots_in_range(cache, seq, p0, p1);
            if (begin >= end || end == cache.length(seq)) continue;
            fail(Status::unsupported, "only the end of a sequence can be removed, and sequence ", seq,
                 " goes on after position ", p1 - 1);
        }
        for (int seq = first; seq <= last; ++seq) {
            if (const auto [begin, end] = slots_in_range(cache, seq, p0, p1); begin < end) cache.truncate(seq, begin);
        }
        return true;
    });
}

void llama_memory_seq_cp(llama_memory_t mem, llama_seq_id seq_id_src, llama_seq_id seq_id_dst, llama_pos p0,
                         llama_pos p1) {
    guard_void([&] {
        Memory& cache = cache_with(mem, seq_id_src);
        check_sequence_id(seq_id_dst, cache.n_sequences());
        if (seq_id_src == seq_id_dst) return;
        const auto [begin, end] = slots_in_range(cache, seq_id_src, p0, p1);
        const int shared = cache.n_shared(seq_id_src, seq_id_dst);
        const bool whole = p0 <= 0 && p1 < 0;
        if (!whole && (begin >= end || end <= shared)) return;
        if (begin > shared) {
            fail(Status::unsupported,
                 "a sequence can be copied only from its start, or from within what the two share, not from position ",
                 p0);
        }
        cache.copy(seq_id_src, seq_id_dst, end);
    });
}

void llama_memory_seq_keep(llama_memory_t mem, llama_seq_id seq_id) {
    guard_void([&] {
        Memory& cache = cache_with(mem, seq_id);
        for (int seq = 0; seq < cache.n_sequences(); ++seq) {
            if (seq != seq_id) cache.truncate(seq, 0);
        }
    });
}

llama_pos llama_memory_seq_pos_min(llama_memory_t mem, llama_seq_id seq_id) {
    return guard(-1, [&] {
        const Memory& cache = cache_to_read(mem, seq_id);
        return cache.length(seq_id) > 0 ? cache.first_position(seq_id) : -1;
    });
}

llama_pos llama_memory_seq_pos_max(llama_memory_t mem, llama_seq_id seq_id) {
    return guard(-1, [&] { return cache_to_read(mem, seq_id).next_position(seq_id) - 1; });
}

bool llama_memory_can_shift(llama_memory_t mem) {
    guard_status([&] { live(mem); });
    return false;
}
