// One token's attention over a short context, with its norms, RoPE and store. That is all latency, so it is spread
// thin: a group for each query head, and a team of lanes for each slot, with eight dimensions a lane.
#include "backends/cuda/kernels/eight.cuh"
#include "backends/cuda/kernels/tensor_cores.cuh"

namespace llama::gpu {
namespace {

constexpr uint slots_at_once = 4; // for a team

DEVICE uint4 to_halves(const Eight& x) {
    return {two_halves(x[0], x[1]), two_halves(x[2], x[3]), two_halves(x[4], x[5]), two_halves(x[6], x[7])};
}

DEVICE Eight to_floats(uint4 halves) {
    const float2 a = __half22float2(as_halves(halves.x)), b = __half22float2(as_halves(halves.y));
    const float2 c = __half22float2(as_halves(halves.z)), d = __half22float2(as_halves(halves.w));
    return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
}

// What makes a lane's part of a query or a key: own * x + other * x's partner.
template <uint lanes>
class Turner {
public:
    DEVICE Turner(const StoreArguments& args, uint row) : adjacent_(args.adjacent), partner_(lane()) {
        const uint n_pairs = args.angles.width / 2, first = lane() % lanes * 8;
        const float* const angles = row_of(args.angles, row);
        for (uint i = 0; i < 8; ++i) own_[i] = 1, other_[i] = 0;
        if (first >= 2 * n_pairs) return;
        if (adjacent_) {
            const float4 cosines = *reinterpret_cast<const float4*>(angles + first / 2),
                         sines = *reinterpret_cast<const float4*>(angles + n_pairs + first / 2);
            own_ = {{cosines.x, cosines.x, cosines.y, cosines.y, cosines.z, cosines.z, cosines.w, cosines.w}};
            other_ = {{-sines.x, sines.x, -sines.y, sines.y, -sines.z, sines.z, -sines.w, sines.w}};
            return;
        }
        const bool second = first >= n_pairs;
        own_ = load_eight(angles + (second ? first - n_pairs : first));
        other_ = load_eight(angles + (second ? first : first + n_pairs));
        for (float& sine : other_.values) sine = second ? sine : -sine;
        partner_ = second ? lane() - n_pairs / 8 : lane() + n_pairs / 8;
    }

    DEVICE Eight apply(Eight x, const InputNorm& norm) const {
        if (norm.gain) {
            const Eight gains = load_eight(reinterpret_cast<const float*>(norm.gain) + lane() % lanes * 8);
            float squares = 0;
            for (const float value : x.values) squares += value * value;
            const float factor = rsqrtf(lane_sum<lanes>(squares) * (0.125f / lanes) + norm.epsilon);
            for (uint i = 0; i < 8; ++i) x[i] *= factor * gains[i];
        }
        Eight turned;
        for (uint i = 0; i < 8; ++i)
            turned[i] = own_[i] * x[i] + other_[i] * (adjacent_ ? x[i ^ 1] : __shfl_sync(~0u, x[i], partner_));
        return turned;
    }

private:
    const bool adjacent_;
    uint partner_;
    Eight own_, other_;
};

// A team's blend of the slots that it has taken.
template <uint lanes>
struct Blend {
    template <uint count>
    DEVICE void take(const AttentionArguments& args, const Eight& query, const uint4 (&keys)[count],
                     const uint4 (&values)[count], auto is_seen) {
        float scores[count], highest = top;
#pragma unroll
        for (uint n = 0; n < count; ++n) {
            const Eight key = to_floats(keys[n]);
            float product = 0;
            for (uint i = 0; i < 8; ++i) product += query[i] * key[i];
            product = lane_sum<lanes>(product);
            scores[n] = is_seen(n) ? score_of(args, product) : -INFINITY;
            highest = fmaxf(highest, scores[n]);
        }
        rescale(highest);
#pragma unroll
        for (uint n = 0; n < count; ++n) {
            const float weight = __expf(scores[n] - top);
            const Eight value = to_floats(values[n]);
            sum += weight;
            for (uint i = 0; i < 8; ++i) blend[i] += weight * value[i];
        }
    }

    DEVICE void rescale(float new_top) {
        const float correction = __expf(top - new_top);
        top = new_top, sum *= correction;
        for (float& value : blend.values) value *= correction;
    }

    // Every team of the warp then has the blend of them all.
    DEVICE void merge_teams() {
        float highest = top;
        for (uint step = lanes; step < 32; step *= 2) highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, step));
        rescale(highest);
        for (uint step = lanes; step < 32; step *= 2) {
            sum += __shfl_xor_sync(~0u, sum, step);
            for (float& value : blend.values) value += __shfl_xor_sync(~0u, value, step);
        }
    }

    Eight blend = {};
    float top = hidden, sum = 0;
};

// `x` is the query among those of a key head, `y` that head and `z` the token.
template <uint size>
DEVICE void step(const StepArguments& args) {
    constexpr uint lanes = size / 8;
    __shared__ Eight warp_blends[step_warps][lanes];
    __shared__ float2 warp_sums[step_warps];
    const Cache& cache = args.store.cache;
    const uint row = blockIdx.z, head = blockIdx.y * gridDim.x + blockIdx.x;
    const uint team = threadIdx.x / lanes, n_teams = blockDim.x / lanes, cell = lane() % lanes;

    // Earlier tokens' slots were written by earlier replays, so they can be read at once.
    let_next_launch_start();
    TokenRun* const run = run_of(args.store.batch, row);
    Address* const pages = pages_of(args.store.batch, run, cache);
    const uint begin = visible(run, cache, 0).begin, own_slot = run->first_slot;
    // The lane's cell of the key. That of the value is `lanes` cells on.
    const auto cells_of = [&](uint slot) {
        return reinterpret_cast<uint4*>(find_head(pages, cache, slot, blockIdx.y)) + cell;
    };
    uint4 keys[slots_at_once], values[slots_at_once];
    const auto load = [&](uint start) {
#pragma unroll
        for (uint n = 0; n < slots_at_once; ++n) {
            const uint slot = start + n * n_teams + team;
            const uint4* const cells = cells_of(min(slot, own_slot));
            keys[n] = slot < own_slot ? cells[0] : uint4{};
            values[n] = slot < own_slot ? cells[lanes] : uint4{};
        }
    };
    load(begin);
    for (uint slot = begin + slots_at_once * n_teams + blockIdx.x * blockDim.x + threadIdx.x; slot < own_slot;
         slot += gridDim.x * blockDim.x) {
        for (uint line = 0; line < size / 32; ++line)
            prefetch_line(find_head(pages, cache, slot, blockIdx.y) + 128 * line);
    }
    if (threadIdx.x < size / 32 && args.query_norm.gain) prefetch_line(args.query_norm.gain + 128 * threadIdx.x);
    if (threadIdx.x < size / 32 && args.key_norm.gain) prefetch_line(args.key_norm.gain + 128 * threadIdx.x);
    uint4* const own_cells = cells_of(own_slot);
    await_last_launch();

    const auto part_of = [&](Rows rows, uint index) { return load_eight(row_of(rows, row) + index * size + 8 * cell); };
    const bool stores = warp() == count_warps() - 1;
    Eight query = part_of(args.store.queries, head), key, value;
    if (stores) key = part_of(args.store.keys, blockIdx.y), value = part_of(args.store.values, blockIdx.y);
    const Turner<lanes> turner(args.store, row);
    query = turner.apply(query, args.query_norm);

    Blend<lanes> blend;
    if (stores) {
        const uint4 own_key[] = {to_halves(turner.apply(key, args.key_norm))}, own_value[] = {to_halves(value)};
        if (blockIdx.x == 0 && lane() < lanes) own_cells[0] = own_key[0], own_cells[lanes] = own_value[0];
        blend.take(args.attention, query, own_key, own_value, [](uint) { return lane() < lanes; });
    }
    for (uint start = begin; start + warp() * (32 / lanes) < own_slot; start += slots_at_once * n_teams) {
        if (start != begin) load(start);
        blend.take(args.attention, query, keys, values, [&](uint n) { return start + n * n_teams + team < own_slot; });
    }

    blend.merge_teams();
    if (lane() < lanes) warp_blends[warp()][cell] = blend.blend;
    warp_sums[warp()] = {blend.top, blend.sum};
    __syncthreads();
    if (threadIdx.x >= size) return;
    const float2 part = lane() < count_warps() ? warp_sums[lane()] : float2{hidden, 0};
    const float top = lane_max<32>(part.x), share = __expf(part.x - top), sum = lane_sum<32>(share * part.y);
    float result = 0;
#pragma unroll
    for (uint w = 0; w < step_warps; ++w) {
        if (w < count_warps()) result += __shfl_sync(~0u, share, w) * warp_blends[w][threadIdx.x / 8][threadIdx.x % 8];
    }
    row_of(args.attention.output, row)[head * size + threadIdx.x] =
        result * blend_factor(args.attention, head, top, sum);
}

} // namespace

#define STEP(size)                                                                                                     \
    extern "C" __global__ void __launch_bounds__(32 * step_warps, 1)                                                   \
        step_##size(const __grid_constant__ StepArguments args) {                                                      \
        step<size>(args);                                                                                              \
    }

STEP(64)
STEP(128)
STEP(256)

} // namespace llama::gpu
