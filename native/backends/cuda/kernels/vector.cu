// A matrix times one token, which is bound by memory. A group takes neighbouring units, and each of its warps a stretch
// of their chunks. Lane 8c + r has row r of both strips, and the c-th 64 columns.
#define BLOCKS_IN_SHARED_MEMORY
#include "backends/cuda/kernels/vector_input.cuh"

namespace llama::gpu {
namespace {

// How a group's chunks, numbered unit by unit, are shared out.
struct Share {
    DEVICE Share(const ProductArguments& args, const Product& product)
        : own_warp(__shfl_sync(~0u, warp(), 0)), first_unit((blockIdx.x - product.first_group) * args.group_units),
          n_units(min(product.n_units - first_unit, args.group_units)), n_chunks(count_chunks(args.columns)),
          length((n_units * n_chunks + count_warps() - 1) / count_warps()) {}

    DEVICE uint count() const { return min(length, n_units * n_chunks - min(own_warp * length, n_units * n_chunks)); }

    const uint own_warp; // The shuffle tells the compiler that all lanes agree.
    const uint first_unit, n_units, n_chunks, length;
};

// A warp's place among them.
struct Cursor {
    DEVICE explicit Cursor(const Share& share)
        : unit(share.own_warp * share.length / share.n_chunks), chunk(share.own_warp * share.length % share.n_chunks) {}

    // True at the end of a unit.
    DEVICE bool advance(const Share& share) {
        if (++chunk < share.n_chunks) return false;
        chunk = 0, ++unit;
        return true;
    }

    uint unit, chunk;
};

struct Strips {
    // Where they start does not depend on the type.
    DEVICE void find(const Product& product, uint expert, uint unit) {
        for (uint side = 0; side < 2; ++side)
            starts[side] = start_of(find_unit_row(product, in_strips(F32), expert, unit, side, 0));
    }

    Address starts[2];
};

// A ring's slot holds a chunk of each strip: the blocks' bodies, and then the rest of them.
template <uint type>
struct Slot {
    static constexpr Geometry shape = geometry_of(type);
    static constexpr uint n_blocks = chunk_columns / shape.weights;
    static constexpr uint block_body = shape.cells * cell_bytes * strip_rows,
                          block_extra = (shape.head + shape.tail) * strip_rows;
    static constexpr uint bodies = n_blocks * block_body, side_bytes = bodies + n_blocks * block_extra;
    static constexpr uint in_ring = ring_bytes / (2 * side_bytes);
};

// A warp's next few chunks, on their way into shared memory. That keeps more bytes in flight than registers could, and
// needs nothing from the last launch.
class Ring {
public:
    DEVICE Ring(const Product& product, const Share& share, uint expert)
        : matrix_(product.linear.matrix), gated_(has_gate_matrix(product)), share_(share), next_(share),
          n_left_(share.count()) {
        strips_.find(product, expert, share.first_unit + next_.unit);
        last_unit_is_half_ = !gated_ && (matrix_.rows - 1) / strip_rows % 2 == 0;
        units_left_ = product.n_units - (share.first_unit + next_.unit);
    }

    template <uint type>
    DEVICE void refill(uint slot) {
        using S = Slot<type>;
        if (n_left_ > 0) {
            const uint first = next_.chunk * S::n_blocks, count = count_blocks<type>(next_.chunk);
#pragma unroll
            for (uint side = 0; side < 2; ++side) {
                const Address strip = strips_.starts[side];
                copy<S::bodies>(place<type>(slot, side), strip + first * S::block_body, count * S::block_body);
                copy<S::side_bytes - S::bodies>(place<type>(slot, side) + S::bodies,
                                                strip + (matrix_.n_blocks * S::block_body + first * S::block_extra),
                                                count * S::block_extra);
            }
            --n_left_;
            if (next_.advance(share_)) next_unit();
        }
        end_copies();
    }

    // Beyond the last block it gives that again, to meet zeros.
    template <uint type>
    DEVICE Codes unpack_sixteen(uint slot, uint chunk, uint side, uint j) const {
        using S = Slot<type>;
        const uint row = lane() % strip_rows, start = place<type>(slot, side);
        const MatrixRow kept{start + row * cell_bytes, start + S::bodies + row * (S::block_extra / strip_rows),
                             matrix_.codebook};
        const auto [index, g] = locate<type>(lane() / strip_rows, j);
        return unpack(type, find_block(kept, in_strips(type), min(index, count_blocks<type>(chunk) - 1)), g);
    }

private:
    template <uint type>
    DEVICE uint place(uint slot, uint side) const {
        return share_.own_warp * ring_bytes + (2 * slot + side) * Slot<type>::side_bytes;
    }

    DEVICE void next_unit() {
        strips_.starts[0] += (gated_ ? 1 : 2) * matrix_.strip_bytes;
        strips_.starts[1] += (gated_ ? 1 : 2) * matrix_.strip_bytes;
        if (--units_left_ == 1 && last_unit_is_half_) strips_.starts[1] = strips_.starts[0];
    }

    template <uint type>
    DEVICE uint count_blocks(uint chunk) const {
        constexpr uint most = Slot<type>::n_blocks;
        return most == 1 ? 1 : min(matrix_.n_blocks - chunk * most, most);
    }

    template <uint most>
    static DEVICE void copy(uint to, Address from, uint bytes) {
        constexpr int n_turns = (most + 511) / 512;
        const uint4* const cells = reinterpret_cast<const uint4*>(from) + lane();
        const auto for_each_cell = [&](auto visit) {
#pragma unroll
            for (int i = 0; i < n_turns; ++i) {
                if (const uint offset = 512 * i + cell_bytes * lane(); offset < bytes) visit(i, to + offset);
            }
        };
#if __CUDA_ARCH__ >= 800
        for_each_cell([&](int i, uint place) { start_copy(place, cells + 32 * i); });
#else
        // Turing has to wait for them, and should do so once. `n_turns` may be 0, which an array's size may not.
        uint4 loaded[n_turns + 1];
        for_each_cell([&](int i, uint) { loaded[i] = __ldg(cells + 32 * i); });
        for_each_cell([&](int i, uint place) { *reinterpret_cast<uint4*>(shared_memory + place) = loaded[i]; });
#endif
    }

    const Matrix& matrix_;
    const bool gated_;
    const Share& share_;
    Cursor next_;
    uint n_left_, units_left_;
    bool last_unit_is_half_;
    Strips strips_;
};

DEVICE int dot_bytes(uint4 weights, uint4 inputs, int sum) {
    const auto add = [&](uint a, uint b) { asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b)); };
    add(weights.x, inputs.x), add(weights.y, inputs.y), add(weights.z, inputs.z), add(weights.w, inputs.w);
    return sum;
}

template <uint type>
DEVICE void add_codes(const Ring& ring, uint slot, uint chunk, const CodeChunk& input, float (&sums)[2]) {
#pragma unroll
    for (uint j = 0; j < 4; ++j) {
        const uint4 x = input.codes[j][lane() / strip_rows];
        const auto [scale, sum] = input.terms[j][lane() / strip_rows];
#pragma unroll
        for (uint side = 0; side < 2; ++side) {
            const Codes w = ring.unpack_sixteen<type>(slot, chunk, side, j);
            const int dot = dot_bytes(w.bytes, x, -static_cast<int>(w.zero) * sum);
            sums[side] = fmaf(w.scale, static_cast<float>(dot) * scale, sums[side]);
            // Only formats without a zero have a minimum.
            if (w.zero == 0) sums[side] = fmaf(w.minimum, static_cast<float>(sum) * scale, sums[side]);
        }
    }
}

// A chunk of floats is many loads by itself, so they go straight to registers.
template <uint type>
DEVICE void add_floats(const Strips& strips, uint n_blocks, uint chunk, const FloatChunk& input, float (&sums)[2]) {
    constexpr uint n_cells = geometry_of(type).cells;
    const auto pair_of = [](uint word) {
        return type == F16 ? __half22float2(as_halves(word))
                           : float2{from_bits(word << 16), from_bits(word & 0xffff0000)};
    };
#pragma unroll
    for (uint quad = 0; quad < 16; ++quad) {
        const float4 x = input.quads[quad][lane() / strip_rows];
        const uint block = min(8 * chunk + lane() / strip_rows * 2 + quad / 8, n_blocks - 1);
#pragma unroll
        for (uint side = 0; side < 2; ++side) {
            const Address cells =
                strips.starts[side] + (block * n_cells * strip_rows + lane() % strip_rows) * cell_bytes;
            const uint4 w = load_global<uint4>(cells, quad % 8 * n_cells / 8 * strip_rows);
            const float2 low = type == F32 ? float2{from_bits(w.x), from_bits(w.y)} : pair_of(quad % 2 ? w.z : w.x);
            const float2 high = type == F32 ? float2{from_bits(w.z), from_bits(w.w)} : pair_of(quad % 2 ? w.w : w.y);
            sums[side] = fmaf(low.x, x.x, fmaf(low.y, x.y, fmaf(high.x, x.z, fmaf(high.y, x.w, sums[side]))));
        }
    }
}

// What each warp has of each unit that it met, at the sum of their numbers.
struct Totals {
    float squares[vector_warps];
    float2 sums[most_group_units + vector_warps][strip_rows];
};

static_assert(sizeof(Totals) <= vector_totals_bytes);

// Calls add(chunk, sums) for each of the warp's chunks, and start(unit) before the first of each unit.
DEVICE void sum_chunks(const Share& share, Totals& totals, auto start, auto add) {
    Cursor at(share);
#pragma unroll 1
    for (uint left = share.count(); left > 0;) {
        const uint unit = at.unit;
        float sums[2] = {};
        start(unit);
#pragma unroll 1
        do add(at.chunk, sums);
        while (--left > 0 && !at.advance(share));
        for (float& sum : sums) {
            for (uint step = strip_rows; step < 32; step *= 2) sum += __shfl_xor_sync(~0u, sum, step);
        }
        totals.sums[unit + share.own_warp][lane() % strip_rows] = {sums[0], sums[1]};
    }
}

// One of the group's results. Its bias, addends and residual are fetched as it is made, which may be before the sums.
struct Result {
    DEVICE Result(const ProductArguments& args, const Product& product, const Share& share, uint expert, uint index)
        : unit(index / (2 * strip_rows)), first_warp(unit * share.n_chunks / share.length) {
        if (unit >= share.n_units) return;
        pending = prepare_result(product, finish_of(args, expert), blockIdx.y, share.first_unit + unit,
                                 lane() / strip_rows % 2, lane() % strip_rows);
    }

    DEVICE void store(const ProductArguments& args, const Product& product, const Share& share, const Totals& totals,
                      float factor) const {
        float2 sums = {};
        for (uint w = first_warp; pending.place && w * share.length < (unit + 1) * share.n_chunks; ++w) {
            const float2 part = totals.sums[unit + w][lane() % strip_rows];
            sums = {sums.x + part.x, sums.y + part.y};
        }
        complete_result(product, finish_of(args, 0), pending, lane() / strip_rows % 2, factor * sums.x,
                        factor * sums.y);
    }

    const uint unit, first_warp;
    Pending pending = {};
};

} // namespace

// Shared memory holds the warps' rings, the totals and the input. Some registers are left for small kernels to start.
extern "C" __global__ void __maxnreg__(112) stream_vector(const __grid_constant__ ProductArguments args) {
    const Product& product = product_of(args, blockIdx.x);
    const Share share(args, product);
    const uint rings = is_float(product.linear.matrix.type) ? 0 : count_warps() * ring_bytes;
    Totals& totals = *reinterpret_cast<Totals*>(shared_memory + rings);
    char* const kept = shared_memory + rings + vector_totals_bytes;

    let_next_launch_start();
    if (threadIdx.x == 0 && blockIdx.x == 0 && args.norm.gain)
        prefetch(args.norm.gain, args.norm.columns * sizeof(float));
    if (args.pairs.chosen.data) await_last_launch();
    const Work work = work_of(args.pairs, blockIdx.y);
    if (work.n_pairs == 0) return;
    const uint expert = work.expert;

    Ring ring(product, share, expert);
    with_type(product.linear.matrix.type, [&]<uint type>() {
        if constexpr (is_float(type)) {
            if (lane() < 2 && warp() < share.n_units)
                prefetch_unit(product, type, expert, share.first_unit + warp(), lane(), 4);
        } else {
#pragma unroll 1
            for (uint slot = 0; slot < Slot<type>::in_ring; ++slot) ring.refill<type>(slot);
        }
    });

    await_last_launch();
    const Result first_result(args, product, share, expert, threadIdx.x);
    totals.squares[warp()] = args.norm.gain ? keep_input<2, true>(args, kept) : keep_input<4, false>(args, kept);
    __syncthreads();
    const float squares = lane_sum<32>(lane() < count_warps() ? totals.squares[lane()] : 0);
    const float factor = args.norm.gain ? rsqrtf(__fdividef(squares, args.norm.columns) + args.norm.epsilon) : 1;

    with_type(product.linear.matrix.type, [&]<uint type>() {
        if constexpr (is_float(type)) {
            Strips strips;
            const auto start = [&](uint unit) { strips.find(product, expert, share.first_unit + unit); };
            sum_chunks(share, totals, start, [&](uint chunk, float (&sums)[2]) {
                add_floats<type>(strips, product.linear.matrix.n_blocks, chunk,
                                 reinterpret_cast<FloatChunk*>(kept)[chunk], sums);
            });
        } else {
            uint slot = 0;
            sum_chunks(
                share, totals, [](uint) {},
                [&](uint chunk, float (&sums)[2]) {
                    await_copies<Slot<type>::in_ring - 1>();
                    __syncwarp();
                    add_codes<type>(ring, slot, chunk, reinterpret_cast<CodeChunk*>(kept)[chunk], sums);
                    __syncwarp();
                    ring.refill<type>(slot);
                    slot = slot + 1 == Slot<type>::in_ring ? 0 : slot + 1;
                });
        }
    });
    __syncthreads();
    first_result.store(args, product, share, totals, factor);
    for (uint i = threadIdx.x + blockDim.x; i < share.n_units * 2 * strip_rows; i += blockDim.x) {
        Result(args, product, share, expert, i).store(args, product, share, totals, factor);
    }
}

} // namespace llama::gpu
