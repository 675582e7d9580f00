#include "cache.h"
#include "reduce.h"

// The token `age` before the run's i-th, given the one after that.
int earlier_token(NgramArguments args, TokenRun* run, uint i, uint age, int later) {
    if (age > 1 && later == args.boundary) return args.boundary;
    if (age <= i) return args.placeholder >= 0 ? args.placeholder : token_of(args.batch, run->first_row + i - age)->indices[0];
    const int stored = int(state_of(run, args.state)[age - i - 1]);
    return stored == 0 ? args.boundary : stored - 1;
}

// `y` is the token.
KERNEL(hash_ngrams, NgramArguments) {
    const uint index = group.x * 128 + thread;
    if (index >= args.n_heads) return;
    TokenRun* run = run_of(args.batch, token_of(args.batch, group.y)->run);
    const NgramHead head = ((NgramHead*)args.heads)[index];
    uint64_t hash = 0;
    int token = 0;
    for (uint age = 0; age < head.n_tokens; ++age) {
        token = earlier_token(args, run, group.y - run->first_row, age, token);
        hash ^= uint64_t(uint(token)) * ((uint64_t*)args.multipliers)[age];
    }
    ((uint*)args.indices)[group.y * args.n_heads + index] = head.first_row + uint(hash % uint64_t(head.n_rows));
}

// `y` is the run, and the thread an age.
KERNEL(remember_tokens, NgramArguments) {
    TokenRun* run = run_of(args.batch, group.y);
    int token = 0;
    for (uint age = 0; age <= thread && thread < args.n_multipliers; ++age) {
        token = earlier_token(args, run, run->n_rows - 1, age, token);
    }
    AllMemoryBarrierWithGroupSync();
    if (thread < args.n_multipliers) state_of(run, args.state)[thread] = float(token + 1);
}

// `x` is the group of columns and `y` the token.
KERNEL(find_affinities, AffinityArguments) {
    const uint size = args.keys.width / args.output.width;
    float sum = 0.0f;
    for (uint i = group.x * size + thread; i < (group.x + 1) * size; i += 128) {
        sum += row_of(args.queries, group.y)[i] * row_of(args.keys, group.y)[i];
    }
    sum = group_sum(sum, thread) / sqrt(float(size));
    if (thread == 0) row_of(args.output, group.y)[group.x] = float(sign(sum)) * sqrt(max(abs(sum), 1e-6f));
}

uint count_blocks(BlockArguments args, TokenRun* run, uint row) { return (run->first_slot + row - run->first_row + 1) / args.size; }

// `y` is the token, and the thread a block.
KERNEL(score_blocks, BlockArguments) {
    const uint block = group.x * 128 + thread, size = args.cache.keys.size;
    TokenRun* run = run_of(args.batch, token_of(args.batch, group.y)->run);
    if (block >= count_blocks(args, run, group.y)) return;
    const Address head = find_head(pages_of(args.batch, run, args.cache), args.cache, (block + 1) * args.size - 1, 0);
    float score = 0.0f;
    for (uint first = 0; first < args.queries.width; first += size) {
        float* query = row_of(args.queries, group.y) + first;
        float product = 0.0f;
        for (uint i = 0; i < size; i += 8) {
            const Eight key = read_eight(head, args.cache.keys, args.cache.keys.type, i / 8);
            [unroll] for (uint j = 0; j < 8; ++j) {
                if (i + j < size) product += query[i + j] * (j < 4 ? key.low[j % 4] : key.high[j % 4]);
            }
        }
        if (product > 0.0f) score += product;
    }
    row_of(args.scores, group.y)[block] = score;
}

groupshared uint2 counts[128]; // of each thread's blocks: those above the threshold, and those at it

// `y` is the token. No score is negative, so their bits are in order, and the lowest one chosen is found bit by bit.
KERNEL(choose_blocks, BlockArguments) {
    const uint n_chosen = args.output.width;
    const uint n_blocks = count_blocks(args, run_of(args.batch, token_of(args.batch, group.y)->run), group.y);
    float* chosen = row_of(args.output, group.y);
    if (n_blocks <= n_chosen) {
        for (uint i = thread; i < n_chosen; i += 128) chosen[i] = float(i);
        return;
    }
    float* scores = row_of(args.scores, group.y);
    uint threshold = 0;
    for (uint bit = 1u << 30; bit != 0; bit >>= 1) {
        float reached = 0.0f;
        for (uint i = thread; i < n_blocks; i += 128) reached += asuint(scores[i]) >= (threshold | bit) ? 1.0f : 0.0f;
        if (group_sum(reached, thread) >= float(n_chosen)) threshold |= bit;
    }

    const uint length = (n_blocks + 127) / 128, begin = thread * length, end = min(begin + length, n_blocks);
    uint2 own = uint2(0), before = uint2(0);
    for (uint i = begin; i < end; ++i) own += uint2(asuint(scores[i]) > threshold ? 1 : 0, asuint(scores[i]) == threshold ? 1 : 0);
    counts[thread] = own;
    GroupMemoryBarrierWithGroupSync();
    uint room_for_equals = n_chosen;
    for (uint other = 0; other < 128; ++other) {
        room_for_equals -= counts[other].x;
        if (other < thread) before += counts[other];
    }
    uint place = before.x + min(before.y, room_for_equals);
    for (uint i = begin; i < end; ++i) {
        const bool equal = asuint(scores[i]) == threshold;
        if (equal) ++before.y;
        if (asuint(scores[i]) > threshold || (equal && before.y <= room_for_equals)) chosen[place++] = float(i);
    }
}
