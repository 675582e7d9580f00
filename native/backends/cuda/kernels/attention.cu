// Attention over halves, on the tensor cores. A warp takes 16 queries and 16 slots at a time. It reads keys and values
// straight into registers, 16 bytes a lane, which only permutes the dimensions.
#include "backends/cuda/kernels/tensor_cores.cuh"

namespace llama::gpu {
namespace {

DEVICE uint4 load_if(bool wanted, Address at) { return wanted ? *reinterpret_cast<const uint4*>(at) : uint4{}; }

// Lane 4r + c has queries r and r + 8, as its sides 0 and 1. Heads may be smaller than `size`.
template <uint size>
class WarpAttention {
public:
    DEVICE WarpAttention(const AttentionArguments& args, TokenRun* run, uint first, uint count)
        : args_(args), run_(run), first_(first), count_(count) {
#pragma unroll
        for (uint side = 0; side < 2; ++side) {
            const uint query = min(lane() / 4 + 8 * side, count - 1);
            seen_[side] = visible(run, args.cache, token(query));
            const float* const from = row_of(args.queries, row(query)) + head(query) * args.cache.keys.size;
#pragma unroll
            for (uint i = 0; i < size / 16; ++i) {
                const uint at = i / 2 * 32 + lane() % 4 * 8 + i % 2 * 4;
                const float4 x = at < args.cache.keys.size ? *reinterpret_cast<const float4*>(from + at) : float4{};
                (side == 0 ? queries_[i].x : queries_[i].y) = two_halves(x.x, x.y);
                (side == 0 ? queries_[i].z : queries_[i].w) = two_halves(x.z, x.w);
            }
        }
    }

    DEVICE uint token(uint query) const { return (first_ + query) / args_.sharers; }
    DEVICE uint row(uint query) const { return run_->first_row + token(query); }
    DEVICE uint head(uint query) const { return blockIdx.y * args_.sharers + (first_ + query) % args_.sharers; }

    // Takes those of 16 slots from `start` that are in range. The others may hold anything, so a neighbour is read.
    DEVICE void take(Address heads, uint start, Slots range) {
        const Cache& cache = args_.cache;
        const uint r = lane() / 4, c = lane() % 4;
        const auto slot_at = [&](uint i) {
            return heads + Address{min(max(start + i, range.begin), range.end - 1) - start} * cache.slot_bytes;
        };
        uint4 keys[2][size / 32], values[4][size / 64];
#pragma unroll
        for (uint i = 0; i < 2 * size / 32; ++i) {
            const uint eight = i / (size / 32), part = i % (size / 32), at = 32 * part + 8 * c;
            keys[eight][part] = load_if(at < cache.keys.size, slot_at(8 * eight + r) + 2 * at);
        }
#pragma unroll
        for (uint i = 0; i < 4 * size / 64; ++i) {
            const uint slot = i / (size / 64), part = i % (size / 64), at = 64 * part + 8 * r;
            values[slot][part] = load_if(at < cache.values.size,
                                         slot_at(slot / 2 * 8 + 2 * c + slot % 2) + cache.values.offset + 2 * at);
        }

        float scores[2][4] = {};
#pragma unroll
        for (uint i = 0; i < size / 32; ++i) {
            for (uint eight = 0; eight < 2; ++eight) {
                multiply_add(scores[eight], queries_[2 * i], keys[eight][i].x, keys[eight][i].y);
                multiply_add(scores[eight], queries_[2 * i + 1], keys[eight][i].z, keys[eight][i].w);
            }
        }
        const uint4 weights = weigh(scores, start + 2 * c, range.end);
#pragma unroll
        for (uint i = 0; i < size / 8; ++i) {
            const auto word = [&](uint slot) { return (&values[slot][i / 8].x)[i % 8 / 2]; };
            const uint halves = i % 2 ? 0x7632 : 0x5410;
            multiply_add(blends_[i], weights, __byte_perm(word(0), word(1), halves),
                         __byte_perm(word(2), word(3), halves));
        }
    }

    // Calls visit(query, top score, sum) for each of the lane's queries. That returns a function, which is given each
    // four dimensions of the blend that the lane holds, after the index of their first.
    DEVICE void for_each_result(auto visit) const {
#pragma unroll
        for (uint side = 0; side < 2; ++side) {
            const uint query = lane() / 4 + 8 * side;
            const float sum = lane_sum<4>(sums_[side]);
            if (query >= count_) continue;
            const auto take_four = visit(query, tops_[side], sum);
#pragma unroll
            for (uint i = 0; i < size / 16; ++i) {
                const uint first = i / 4 * 8 + i % 2 * 4, odd = i / 2 % 2,
                           at = i / 4 * 64 + (lane() % 4 * 2 + odd) * 8 + i % 2 * 4;
                const auto blend = [&](uint k) { return blends_[first + k][2 * side + odd]; };
                if (at < args_.cache.values.size) take_four(at, float4{blend(0), blend(1), blend(2), blend(3)});
            }
        }
    }

private:
    // Turns products into weights relative to the top score so far, and brings what came before into line.
    DEVICE uint4 weigh(float (&scores)[2][4], uint first_slot, uint end) {
        float corrections[2];
#pragma unroll
        for (uint side = 0; side < 2; ++side) {
            float top = tops_[side];
#pragma unroll
            for (uint i = 0; i < 4; ++i) {
                float& score = scores[i / 2][2 * side + i % 2];
                const uint slot = first_slot + i / 2 * 8 + i % 2;
                score = score_of(args_, score);
                if (slot < seen_[side].begin || slot >= min(seen_[side].end, end)) score = -INFINITY;
                top = fmaxf(top, score);
            }
            top = lane_max<4>(top);
            corrections[side] = __expf(tops_[side] - top);
            tops_[side] = top;
            sums_[side] *= corrections[side];
#pragma unroll
            for (uint i = 0; i < 4; ++i) {
                float& score = scores[i / 2][2 * side + i % 2];
                sums_[side] += score = __expf(score - top);
            }
        }
        if (__any_sync(~0u, corrections[0] != 1 || corrections[1] != 1)) {
#pragma unroll
            for (uint i = 0; i < size / 2; ++i) blends_[i / 4][i % 4] *= corrections[i % 4 / 2];
        }
        return {two_halves(scores[0][0], scores[0][1]), two_halves(scores[0][2], scores[0][3]),
                two_halves(scores[1][0], scores[1][1]), two_halves(scores[1][2], scores[1][3])};
    }

    const AttentionArguments& args_;
    TokenRun* const run_;
    const uint first_, count_;
    Slots seen_[2];
    uint4 queries_[size / 16];
    float blends_[size / 8][4] = {};
    float tops_[2] = {hidden, hidden}, sums_[2] = {};
};

DEVICE void store_two_at_a_time(float* to, float4 four, float factor) {
    reinterpret_cast<float2*>(to)[0] = {four.x * factor, four.y * factor};
    reinterpret_cast<float2*>(to)[1] = {four.z * factor, four.w * factor};
}

// Each warp has taken some of the slots for the same queries.
template <uint size>
DEVICE void merge_warps(const AttentionArguments& args, const WarpAttention<size>& attention, uint count, uint part) {
    const uint width = args.cache.values.size;
    const auto result_of = [&](uint w, uint query) {
        return reinterpret_cast<float*>(shared_memory) + (w * count + query) * (width + 2);
    };
    attention.for_each_result([&](uint query, float top, float sum) {
        float* const result = result_of(warp(), query);
        result[width] = top, result[width + 1] = sum;
        return [=](uint at, float4 four) { store_two_at_a_time(result + at, four, 1); };
    });
    __syncthreads();
    for (uint i = threadIdx.x; i < count * width; i += blockDim.x) {
        const uint query = i / width, at = i % width;
        float top = hidden, blend = 0, sum = 0;
        for (uint w = 0; w < count_warps(); ++w) top = fmaxf(top, result_of(w, query)[width]);
        for (uint w = 0; w < count_warps(); ++w) {
            const float* const result = result_of(w, query);
            const float share = __expf(result[width] - top);
            blend += share * result[at];
            sum += share * result[width + 1];
        }
        store_part(args, attention.row(query), attention.head(query), part, at, blend, top, sum);
    }
}

template <uint size>
DEVICE void store_results(const AttentionArguments& args, const WarpAttention<size>& attention, uint part) {
    const uint width = args.cache.values.size;
    attention.for_each_result([&](uint query, float top, float sum) {
        const uint row = attention.row(query), head = attention.head(query);
        const bool whole = args.n_parts == 1;
        float* const to = whole ? row_of(args.output, row) + head * width : part_result(args, row, head, part);
        const float factor = whole ? blend_factor(args, head, top, sum) : 1;
        if (!whole) to[width] = top, to[width + 1] = sum;
        return [=](uint at, float4 four) { store_two_at_a_time(to + at, four, factor); };
    });
}

// `x` is the tile and the part, `y` the key head and `z` the run. The last tiles see the most, so they start first.
template <uint size>
DEVICE void attend(const AttentionArguments& args) {
    let_next_launch_start();
    TokenRun* const run = run_of(args.batch, blockIdx.z);
    const uint part = blockIdx.x % args.n_parts, tile = (gridDim.x - 1 - blockIdx.x) / args.n_parts;
    const uint first = (args.splits_slots ? tile : tile * count_warps() + warp()) * warp_queries,
               n_queries = run->n_rows * args.sharers;
    if (first >= n_queries) return await_last_launch();
    const uint count = min(n_queries - first, warp_queries);
    const Slots all{visible(run, args.cache, first / args.sharers).begin,
                    visible(run, args.cache, (first + count - 1) / args.sharers).end};
    const Slots range = part_of(all, part, args.n_parts);
    const uint step = args.splits_slots ? 16 * count_warps() : 16,
               begin = range.begin / 16 * 16 + (args.splits_slots ? 16 * warp() : 0);
    Address* const pages = pages_of(args.batch, run, args.cache);
    const auto heads_at = [&](uint start) {
        return start < range.end ? find_head(pages, args.cache, start, blockIdx.y) : 0;
    };
    // Decoding would otherwise wait for memory at every turn.
    const auto ask_for = [&](Address heads) {
        const Address slot = heads + Address{lane() / 2} * args.cache.slot_bytes;
        for (uint offset = lane() % 2 * 128; heads && offset < args.cache.head_bytes; offset += 256) {
            prefetch_line(slot + offset);
        }
    };
    Address heads = heads_at(begin), next = heads_at(begin + step);
    if (args.splits_slots) ask_for(heads), ask_for(next);
    await_last_launch();

    WarpAttention<size> attention(args, run, first, count);
    for (uint start = begin; heads; start += step) {
        const Address later = heads_at(start + 2 * step);
        attention.take(heads, start, range);
        if (args.splits_slots) ask_for(later);
        heads = next, next = later;
    }
    args.splits_slots ? merge_warps(args, attention, count, part) : store_results(args, attention, part);
}

} // namespace

#define ATTEND(size)                                                                                                   \
    extern "C" __global__ void __launch_bounds__(32 * attention_warps, 1)                                              \
        attend_##size(const __grid_constant__ AttentionArguments args) {                                               \
        attend<size>(args);                                                                                            \
    }

ATTEND(64)
ATTEND(128)
ATTEND(256)

} // namespace llama::gpu
