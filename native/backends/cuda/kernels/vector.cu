// A matrix times one token, which is bound by memory. Warps share out the chunks, and groups take turns at the units.
#include "backends/cuda/kernels/units.cuh"

namespace llama::gpu {
namespace {

// A chunk of the input, as [j][c] for the c-th lane's j-th sixteen columns.
struct CodeChunk {
    uint4 codes[4][4];
    float2 terms[4][4]; // their scale, and their sum
};

struct FloatChunk {
    float4 quads[16][4];
};

static_assert(sizeof(CodeChunk) == code_chunk_bytes && sizeof(FloatChunk) == float_chunk_bytes);

extern __shared__ uint4 input_memory[];

// A lane's share of a chunk while the input is read.
struct Eight {
    float values[8];
};

DEVICE Eight load_eight(Address floats, uint chunk, uint columns) {
    const uint first = chunk * chunk_columns + 8 * lane();
    if (first >= columns) return {};
    const float4 low = reinterpret_cast<const float4*>(floats)[first / 4], high = reinterpret_cast<const float4*>(floats)[first / 4 + 1];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

DEVICE void keep_as_floats(const Eight& eight, FloatChunk& chunk) {
    const float* const x = eight.values;
    for (uint i = 0; i < 2; ++i) chunk.quads[lane() % 8 * 2 + i][lane() / 8] = {x[4 * i], x[4 * i + 1], x[4 * i + 2], x[4 * i + 3]};
}

// In blocks of 32, as on the CPU.
DEVICE void keep_as_codes(const Eight& eight, CodeChunk& chunk) {
    float largest = 0, poison = 0;
    for (const float x : eight.values) largest = fmaxf(largest, fabsf(x)), poison += x;
    largest = lane_max<4>(largest);
    const float inverse = largest > 1e-30f ? __fdividef(127, largest) : 0, scale = largest * (1.0f / 127);
    uint words[2];
    for (uint w = 0; w < 2; ++w) {
        // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
        const auto code = [&](uint i) { return __float_as_uint(fmaf(eight.values[4 * w + i], inverse, 12582912.0f)); };
        words[w] = __byte_perm(__byte_perm(code(0), code(1), 0x40), __byte_perm(code(2), code(3), 0x40), 0x5410);
    }
    const int sum = __dp4a(static_cast<int>(words[0]), 0x01010101, __dp4a(static_cast<int>(words[1]), 0x01010101, 0));
    // A NaN, which the maximum passes over, must still reach the result.
    const float total = lane_sum<2>(fmaf(poison, 0, static_cast<float>(sum))) * scale;
    const uint j = lane() / 2 % 4, c = lane() / 8;
    reinterpret_cast<uint2*>(&chunk.codes[j][c])[lane() % 2] = {words[0], words[1]};
    if (lane() % 2 == 0) chunk.terms[j][c] = {scale, total};
}

// Each warp keeps its own chunks, `at_once` at a time so that their loads overlap. Returns their sum of squares.
template <uint at_once, bool has_gain>
DEVICE float keep_input(const ProductArguments& args) {
    const Address input = input_of(args.input, args.pairs, args.columns, blockIdx.y);
    const uint n_chunks = count_chunks(args.columns);
    float squares = 0;
    for (uint first = warp(); first < n_chunks; first += at_once * count_warps()) {
        Eight eights[at_once], gains[at_once];
#pragma unroll
        for (uint i = 0; i < at_once; ++i) {
            eights[i] = load_eight(input, first + i * count_warps(), args.columns);
            if (has_gain) gains[i] = load_eight(args.norm.gain, first + i * count_warps(), args.columns);
        }
#pragma unroll
        for (uint i = 0; i < at_once; ++i) {
            const uint chunk = first + i * count_warps();
            if (chunk >= n_chunks) break;
            for (uint k = 0; has_gain && k < 8; ++k) {
                squares += eights[i].values[k] * eights[i].values[k];
                eights[i].values[k] *= gains[i].values[k];
            }
            if (is_float(args.products[0].linear.matrix.type)) {
                keep_as_floats(eights[i], reinterpret_cast<FloatChunk*>(input_memory)[chunk]);
            } else {
                keep_as_codes(eights[i], reinterpret_cast<CodeChunk*>(input_memory)[chunk]);
            }
        }
    }
    __syncwarp();
    return has_gain ? lane_sum<32>(squares) : 0;
}

DEVICE int dot_bytes(uint unsigned_bytes, uint signed_bytes, int sum) {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(unsigned_bytes), "r"(signed_bytes));
    return sum;
}

template <uint type>
DEVICE void add_codes(const Unit& unit, uint chunk, float (&sums)[2]) {
    const CodeChunk& input = reinterpret_cast<const CodeChunk*>(input_memory)[chunk];
#pragma unroll
    for (uint j = 0; j < 4; ++j) {
        const uint4 x = input.codes[j][lane() % 4];
        const auto [scale, total] = input.terms[j][lane() % 4];
#pragma unroll
        for (uint side = 0; side < 2; ++side) {
            const auto [block, g] = unit.find<type>(side, chunk, j);
            const Codes w = unpack(type, block, g);
            const int dot = dot_bytes(w.bytes.x, x.x, dot_bytes(w.bytes.y, x.y, dot_bytes(w.bytes.z, x.z, dot_bytes(w.bytes.w, x.w, 0))));
            const float product = static_cast<float>(dot) * scale;
            sums[side] += w.zero != 0 ? w.scale * (product - w.zero * total) : fmaf(w.scale, product, w.minimum * total);
        }
    }
}

template <uint type>
DEVICE void add_floats(const Unit& unit, uint chunk, float (&sums)[2]) {
    const FloatChunk& input = reinterpret_cast<const FloatChunk*>(input_memory)[chunk];
    const auto pair_of = [](uint word) {
        return type == F16 ? __half22float2(as_halves(word)) : float2{from_bits(word << 16), from_bits(word & 0xffff0000)};
    };
#pragma unroll
    for (uint quad = 0; quad < 16; ++quad) {
        const float4 x = input.quads[quad][lane() % 4];
#pragma unroll
        for (uint side = 0; side < 2; ++side) {
            const auto [block, g] = unit.find<type>(side, chunk, quad / 4);
            const uint4 w = cell(block, type == F32 ? 4 * g + quad % 4 : 2 * g + quad % 4 / 2);
            const float2 low = type == F32 ? float2{from_bits(w.x), from_bits(w.y)} : pair_of(quad % 2 ? w.z : w.x);
            const float2 high = type == F32 ? float2{from_bits(w.z), from_bits(w.w)} : pair_of(quad % 2 ? w.w : w.y);
            sums[side] = fmaf(low.x, x.x, fmaf(low.y, x.y, fmaf(high.x, x.z, fmaf(high.y, x.w, sums[side]))));
        }
    }
}

} // namespace

DEVICE void multiply_vector(const ProductArguments& args) {
    __shared__ float2 warp_sums[2][vector_warps][strip_rows];
    __shared__ float warp_squares[vector_warps];
    const uint n_chunks = count_chunks(args.columns), chunks_ahead = args.variant * count_warps();

    let_next_launch_start();
    if (threadIdx.x == 2 && blockIdx.x == 0 && args.norm.gain) prefetch(args.norm.gain, args.norm.columns * sizeof(float));
    if (args.pairs.chosen.data) await_last_launch();
    const uint expert = work_of(args.pairs, blockIdx.y).expert;
    const auto prefetch_group = [&](uint group) {
        if (threadIdx.x >= 2 || group >= args.n_groups || chunks_ahead == 0) return;
        const Product& product = product_of(args, group);
        prefetch_unit(product, expert, group - product.first_group, threadIdx.x, chunks_ahead);
    };
    prefetch_group(blockIdx.x);
    await_last_launch();
    warp_squares[warp()] = args.norm.gain ? keep_input<2, true>(args) : keep_input<4, false>(args);

    for (uint group = blockIdx.x, turn = 0; group < args.n_groups; group += gridDim.x, ++turn) {
        prefetch_group(group + gridDim.x);
        const Product& product = product_of(args, group);
        float sums[2] = {};
        with_type(product.linear.matrix.type, [&]<uint type>() {
            const Unit unit(product, type, expert, group - product.first_group);
#pragma unroll 1
            for (uint chunk = warp(); chunk < n_chunks; chunk += count_warps()) {
                if (warp() == 0 && chunks_ahead) unit.prefetch_chunks<type>(chunk + chunks_ahead, count_warps());
                if constexpr (type == F32 || type == F16 || type == BF16) {
                    add_floats<type>(unit, chunk, sums);
                } else {
                    add_codes<type>(unit, chunk, sums);
                }
            }
        });
        warp_sums[turn % 2][warp()][lane() / 4] = {lane_sum<4>(sums[0]), lane_sum<4>(sums[1])};
        __syncthreads();
        if (warp() != count_warps() - 1 || lane() >= 2 * strip_rows) continue;

        const uint side = lane() / strip_rows, row = lane() % strip_rows;
        float first = 0, second = 0, squares = 0;
        for (uint w = 0; w < count_warps(); ++w) {
            first += warp_sums[turn % 2][w][row].x;
            second += warp_sums[turn % 2][w][row].y;
            squares += warp_squares[w];
        }
        const float factor = args.norm.gain ? rsqrtf(squares / static_cast<float>(args.norm.columns) + args.norm.epsilon) : 1;
        store_side(product, finish_of(args, expert), blockIdx.y, group - product.first_group, side, row, factor * first, factor * second);
    }
}

extern "C" __global__ void __launch_bounds__(32 * vector_warps, 4) stream_vector(const __grid_constant__ ProductArguments args) { multiply_vector(args); }
extern "C" __global__ void __launch_bounds__(32 * vector_warps, 3) stream_vector3(const __grid_constant__ ProductArguments args) { multiply_vector(args); }
extern "C" __global__ void __launch_bounds__(32 * vector_warps, 2) stream_vector2(const __grid_constant__ ProductArguments args) { multiply_vector(args); }

} // namespace llama::gpu
