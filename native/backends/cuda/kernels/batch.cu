// A matrix times a few tokens, on the tensor cores, and the staging of inputs for that and for tiles.
#include "backends/cuda/kernels/units.cuh"

namespace llama::gpu {

// `x` is the row. A chunk of it becomes 32 cells of halves, one from each lane, in the order that the product reads.
extern "C" __global__ void __launch_bounds__(32 * stage_warps) stage_rows(const __grid_constant__ StageArguments args) {
    __shared__ float2 warp_results[stage_warps];
    let_next_launch_start();
    if (threadIdx.x == 0 && blockIdx.x == 0 && args.norm.gain)
        prefetch(args.norm.gain, args.norm.columns * sizeof(float));
    await_last_launch();
    const float* const input =
        row_of(args.input, blockIdx.x / args.per_token) + blockIdx.x % args.per_token * args.columns;
    const uint n_chunks = count_chunks(args.columns);

    // The first chunks of a warp stay in registers. Any more are read twice.
    constexpr uint n_kept = 4;
    float largest = 0, squares = 0;
    const auto load = [&](const float* row, uint chunk, float2(&pairs)[4]) {
#pragma unroll
        for (uint w = 0; w < 4; ++w) {
            const uint column = chunk * chunk_columns +
                                (args.for_tiles ? 64 * w + 2 * lane() : lane() % 4 * 64 + lane() / 4 * 8 + 2 * w);
            pairs[w] = column < args.columns ? *reinterpret_cast<const float2*>(row + column) : float2{};
        }
    };
    const auto weigh = [&](uint chunk, float2(&pairs)[4]) {
        float2 gains[4] = {{1, 1}, {1, 1}, {1, 1}, {1, 1}};
        if (args.norm.gain) load(reinterpret_cast<const float*>(args.norm.gain), chunk, gains);
        for (uint w = 0; w < 4; ++w) {
            squares += pairs[w].x * pairs[w].x + pairs[w].y * pairs[w].y;
            pairs[w] = {pairs[w].x * gains[w].x, pairs[w].y * gains[w].y};
            largest = fmaxf(largest, fmaxf(fabsf(pairs[w].x), fabsf(pairs[w].y)));
        }
    };
    const uint first_unkept = warp() + n_kept * count_warps();
    float2 kept[n_kept][4], other[4];
#pragma unroll
    for (uint i = 0; i < n_kept; ++i) load(input, warp() + i * count_warps(), kept[i]);
#pragma unroll
    for (uint i = 0; i < n_kept; ++i) {
        if (warp() + i * count_warps() < n_chunks) weigh(warp() + i * count_warps(), kept[i]);
    }
    for (uint chunk = first_unkept; chunk < n_chunks; chunk += count_warps())
        load(input, chunk, other), weigh(chunk, other);

    warp_results[warp()] = {lane_max<32>(largest), lane_sum<32>(squares)};
    __syncthreads();
    const float2 result = lane() < count_warps() ? warp_results[lane()] : float2{};
    // A power of two that brings the largest to just under 2^15.
    const uint exponent = min(max(__float_as_uint(lane_max<32>(result.x)) >> 23, 15u), 254u) - 14;
    const float mean_square = lane_sum<32>(result.y) / static_cast<float>(args.columns),
                inverse = from_bits((254 - exponent) << 23);
    if (threadIdx.x == 0) {
        reinterpret_cast<float*>(args.scales)[blockIdx.x] =
            from_bits(exponent << 23) * (args.norm.gain ? rsqrtf(mean_square + args.norm.epsilon) : 1);
    }

    const auto store = [&](uint chunk, const float2(&pairs)[4]) {
        const auto word = [&](uint w) { return two_halves(pairs[w].x * inverse, pairs[w].y * inverse); };
        const uint cell = args.for_tiles ? cell_in_tiles(blockIdx.x, 4 * n_chunks, 4 * chunk + lane() / 8, lane() % 8)
                                         : (blockIdx.x * n_chunks + chunk) * 32 + lane();
        reinterpret_cast<uint4*>(args.halves)[cell] = {word(0), word(1), word(2), word(3)};
    };
#pragma unroll
    for (uint i = 0; i < n_kept; ++i) {
        if (warp() + i * count_warps() < n_chunks) store(warp() + i * count_warps(), kept[i]);
    }
    for (uint chunk = first_unkept; chunk < n_chunks; chunk += count_warps())
        load(input, chunk, other), weigh(chunk, other), store(chunk, other);
}

// A group takes one unit and 32 tokens. Its warps share out the chunks.
extern "C" __global__ void __launch_bounds__(32 * batch_warps, 2)
    stream_batch(const __grid_constant__ ProductArguments args) {
    constexpr uint n_eights = batch_tokens / 8;
    __shared__ float2 warp_sums[batch_warps][batch_tokens][strip_rows];
    const Product& product = product_of(args, blockIdx.x);
    const uint index = blockIdx.x - product.first_group, n_chunks = count_chunks(args.columns),
               chunks_ahead = 2 * count_warps();

    let_next_launch_start();
    if (args.pairs.lists) await_last_launch();
    const Work work = work_of(args.pairs, blockIdx.y);
    if (threadIdx.x < 2 && work.n_pairs > 0)
        prefetch_unit(product, product.linear.matrix.type, work.expert, index, threadIdx.x, chunks_ahead);
    await_last_launch();

    for (uint done = blockIdx.z * batch_tokens; done < work.n_pairs; done += gridDim.z * batch_tokens) {
        const uint n_tokens = min(work.n_pairs - done, batch_tokens);
        const uint4* inputs[n_eights];
#pragma unroll
        for (uint e = 0; e < n_eights; ++e) {
            const uint pair = pair_of(args.pairs, blockIdx.y, done + min(8 * e + lane() / 4, n_tokens - 1));
            inputs[e] = reinterpret_cast<const uint4*>(args.input.data) +
                        size_t{staged_row(args.pairs, pair)} * n_chunks * 32 + lane() % 4;
        }

        float sums[n_eights][4] = {};
        with_type(product.linear.matrix.type, [&]<uint type>() {
            const Unit unit(product, type, work.expert, index);
#pragma unroll 1
            for (uint chunk = warp(); chunk < n_chunks; chunk += count_warps()) {
                if (warp() == 0) unit.prefetch_chunks<type>(chunk + chunks_ahead, count_warps());
#pragma unroll
                for (uint j = 0; j < 4; ++j) {
                    uint4 weights[4];
                    unit.decode<type>(chunk, j, weights);
#pragma unroll
                    for (uint e = 0; e < n_eights; ++e) {
                        if (e > 0 && 8 * e >= n_tokens) break;
#pragma unroll
                        for (uint half = 0; half < 2; ++half) {
                            const uint4 x = inputs[e][32 * chunk + 8 * j + 4 * half];
                            multiply_add(sums[e], weights[2 * half], x.x, x.y);
                            multiply_add(sums[e], weights[2 * half + 1], x.z, x.w);
                        }
                    }
                }
            }
        });

#pragma unroll
        for (uint e = 0; e < n_eights; ++e) {
            for (uint i = 0; i < 2; ++i)
                warp_sums[warp()][8 * e + lane() % 4 * 2 + i][lane() / 4] = {sums[e][i], sums[e][2 + i]};
        }
        __syncthreads();
        for (uint i = threadIdx.x; i < n_tokens * 2 * strip_rows; i += blockDim.x) {
            const uint token = i / (2 * strip_rows), side = i / strip_rows % 2, row = i % strip_rows;
            const uint pair = pair_of(args.pairs, blockIdx.y, done + token);
            const float scale = reinterpret_cast<const float*>(args.input_scales)[staged_row(args.pairs, pair)];
            float first = 0, second = 0;
            for (uint w = 0; w < count_warps(); ++w)
                first += warp_sums[w][token][row].x, second += warp_sums[w][token][row].y;
            store_side(product, finish_of(args, work.expert), pair, index, side, row, scale * first, scale * second);
        }
        __syncthreads();
    }
}

} // namespace llama::gpu
