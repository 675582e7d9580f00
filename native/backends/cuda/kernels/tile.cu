// A matrix times many tokens. Each warp unpacks its own unit into registers, and all share the tokens.
#include "backends/cuda/kernels/feeders.cuh"
#include "backends/cuda/kernels/tile_cores.cuh"

namespace llama::gpu {
namespace {

template <uint type>
DEVICE void multiply(const ProductArguments& args, const Unit& unit, uint first, uint n_tokens, TileSums& sums) {
    const Gatherer gatherer(args, first, n_tokens);
    const Streamer streamer(args, first, n_tokens);
    const bool streams = args.variant & variant_streamed;
    const uint n_chunks = count_chunks(args.columns);
    streams ? streamer.begin() : gatherer.begin();
#pragma unroll 1
    for (uint chunk = 0; chunk < n_chunks; ++chunk) {
        if (chunk % 2 == 0) unit.prefetch_chunks<type>(chunk + 3, 2);
#pragma unroll
        for (uint j = 0; j < 4; ++j) {
            uint4 weights[4];
            unit.decode<type>(chunk, j, weights);
            multiply_stage(sums, weights, streams ? streamer.await(4 * chunk + j) : gatherer.await(4 * chunk + j),
                           n_tokens);
        }
    }
    await_sums(sums);
}

// Results pass through the ring's memory, so that they are stored 16 bytes a lane by one short loop.
constexpr uint batch_size = tile_tokens / 2;

struct Results {
    struct Destination {
        float* output;
        const float* residual;
        float scale;
        uint pair;
    };

    Destination destinations[tile_tokens];
    // Each token's are those of the first strip, those of the second, and padding that spreads them over the banks.
    float4 sums[tile_warps][batch_size][5];
};

static_assert(sizeof(Results) <= tile_stages * stage_bytes);

DEVICE Results& results() { return *reinterpret_cast<Results*>(shared_memory); }

DEVICE float4 each(float4 a, float4 b, auto combine) {
    return {combine(a.x, b.x), combine(a.y, b.y), combine(a.z, b.z), combine(a.w, b.w)};
}

// For whole units of aligned rows, without addends.
template <bool gated>
DEVICE void store_quads(const ProductArguments& args, const Product& product, uint unit, uint first, uint count) {
    constexpr uint n_quads = gated ? 2 : 4, n_turns = batch_size * n_quads / 32;
    const uint quad = lane() % n_quads, row = 4 * (unit * n_quads + quad);
    const auto bias_of = [&](const Factor& factor) {
        return factor.bias ? reinterpret_cast<const float4*>(factor.bias)[(blockIdx.y * factor.matrix.rows + row) / 4]
                           : float4{};
    };
    const float4 bias = bias_of(product.linear), gate_bias = bias_of(product.gate);
    float4 residuals[n_turns] = {};
#pragma unroll
    for (uint turn = 0; turn < n_turns; ++turn) {
        const float* const from = results().destinations[first + (32 * turn + lane()) / n_quads].residual;
        if (!gated && args.residual.data) residuals[turn] = *reinterpret_cast<const float4*>(from + row);
    }
#pragma unroll
    for (uint turn = 0; turn < n_turns; ++turn) {
        const uint token = (32 * turn + lane()) / n_quads;
        const Results::Destination& to = results().destinations[first + token];
        const auto scaled = [&](float sum, float addend) { return fmaf(sum, to.scale, addend); };
        float4 result = each(results().sums[warp()][token][quad], bias, scaled);
        if constexpr (gated) {
            const float4 gate = each(results().sums[warp()][token][2 + quad], gate_bias, scaled);
            result = each(result, gate, [&](float x, float g) {
                const float slope = args.activation == Curve::silu ? 1 : 1.59576912f + 0.07135481f * g * g;
                return x * __fdividef(g, 1 + __expf(-slope * g));
            });
        }
        result = each(result, residuals[turn], [&](float x, float residual) { return fmaf(x, args.scale, residual); });
        if (token < count) *reinterpret_cast<float4*>(to.output + row) = result;
    }
}

__device__ __noinline__ void store_any(const ProductArguments& args, const Product& product, uint unit, uint first,
                                       uint count) {
    for (uint token = lane() / 16; token < count; token += 2) {
        const Results::Destination& to = results().destinations[first + token];
        const float* const sums = &results().sums[warp()][token][0].x + lane() % strip_rows;
        store_side(product, finish_of(args, blockIdx.y), to.pair, unit, lane() / strip_rows % 2, lane() % strip_rows,
                   to.scale * sums[0], to.scale * sums[strip_rows]);
    }
}

DEVICE void store(const ProductArguments& args, const Product& product, uint unit, uint n_tokens, TileSums& sums) {
    const bool aligned =
        (product.output.data | args.residual.data) % 16 == 0 && (product.output.stride | args.residual.stride) % 4 == 0;
    const bool usual =
        aligned && product.linear.matrix.rows % 16 == 0 && !product.linear.addend.data && !product.gate.addend.data;
    const bool gated = has_gate_matrix(product),
               smooth = args.activation == Curve::silu || args.activation == Curve::gelu_tanh;
#pragma unroll 1
    for (uint first = 0; first < n_tokens; first += batch_size) {
#pragma unroll
        for (uint i = 0; i < batch_size / 2; ++i) {
            float* const to = &results().sums[warp()][i / 4 * 8 + lane() % 4 * 2 + i % 2][0].x;
            to[i / 2 % 2 * strip_rows + lane() / 4] =
                first == 0 ? sums[i / 4][i % 4] : sums[batch_size / 8 + i / 4][i % 4];
        }
        __syncwarp();
        const uint count = min(n_tokens - first, batch_size);
        if (usual && gated && smooth && !args.residual.data) {
            store_quads<true>(args, product, unit, first, count);
        } else if (usual && !gated && args.activation == Curve::none) {
            store_quads<false>(args, product, unit, first, count);
        } else {
            store_any(args, product, unit, first, count);
        }
        __syncwarp();
    }
}

template <uint type>
DEVICE void multiply_tile(const ProductArguments& args) {
    // Groups start in the order of `x`. Those that share weights should run together, to read them from memory once.
    const uint number = blockIdx.z * gridDim.x + blockIdx.x, group = number / gridDim.z, layer = number % gridDim.z;
    const Product& product = product_of(args, group);
    const uint index = (group - product.first_group) * count_warps() + warp();

    let_next_launch_start();
    if (args.pairs.lists) await_last_launch();
    const Work work = work_of(args.pairs, blockIdx.y);
    const Unit unit(product, type, work.expert, index);
    if (lane() < 2 && layer * tile_tokens < work.n_pairs) prefetch_unit(product, type, work.expert, index, lane(), 3);
    await_last_launch();

    for (uint done = layer * tile_tokens; done < work.n_pairs; done += gridDim.z * tile_tokens) {
        const uint n_tokens = min(work.n_pairs - done, tile_tokens);
        const uint pair = pair_of(args.pairs, blockIdx.y, done + min(threadIdx.x, n_tokens - 1));
        const float scale = reinterpret_cast<const float*>(args.input_scales)[staged_row(args.pairs, pair)];
        TileSums sums = {};
        multiply<type>(args, unit, done, n_tokens, sums);

        __syncthreads();
        if (threadIdx.x < tile_tokens) {
            const uint token = pair / args.pairs.choices,
                       first = pair % args.pairs.choices * product.linear.matrix.rows;
            results().destinations[threadIdx.x] = {row_of(product.output, token) + first,
                                                   row_of(args.residual, token) + first, scale, pair};
        }
        __syncthreads();
        if (index < product.n_units) store(args, product, index, n_tokens, sums);
        __syncthreads();
    }
}

} // namespace

// With several types in one kernel, the assembler no longer lets Hopper's products run in the background.
#define TILE_KERNEL(type)                                                                                              \
    extern "C" __global__ void __launch_bounds__(32 * tile_warps, 1)                                                   \
        multiply_tiles_##type(const __grid_constant__ ProductArguments args) {                                         \
        multiply_tile<type>(args);                                                                                     \
    }

FOR_EACH_TYPE(TILE_KERNEL)

} // namespace llama::gpu
