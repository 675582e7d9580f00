#include "cache.h"

static const uint lanes = 128 / group_queries; // the threads that share one query's softmax

groupshared float4 queries[group_queries][max_key_size / 4];
groupshared float weights[group_queries][128], lane_values[group_queries][lanes];
groupshared float tops[group_queries], corrections[group_queries];
groupshared Address heads[128];

// A group's queries.
struct Tile {
    TokenRun* run;
    uint first, count, key_head, sharers;

    uint token(uint query) { return (first + query) / sharers; }
    uint row(uint query) { return run->first_row + token(query); }
    uint head(uint query) { return key_head * sharers + (first + query) % sharers; }
};

bool is_passed_over(AttentionArguments args, uint row, uint slot, uint n_slots) {
    const uint block = slot / args.block_size, n_blocks = n_slots / args.block_size;
    if (args.chosen.data == 0 || n_blocks <= args.chosen.width || block >= n_blocks) return false;
    float* chosen = row_of(args.chosen, row);
    uint low = 0;
    for (uint count = args.chosen.width; count > 1; count -= count / 2) {
        if (uint(chosen[low + count / 2]) <= block) low += count / 2;
    }
    return uint(chosen[low]) != block;
}

float score_of(AttentionArguments args, Tile tile, uint query, uint slot, float product) {
    const Slots seen = visible(tile.run, args.cache, tile.token(query));
    if (slot < seen.begin || slot >= seen.end || is_passed_over(args, tile.row(query), slot, seen.end)) return hidden;
    float score = args.scale * product;
    if (args.cap > 0.0f) score = args.cap * squash(score / args.cap);
    if (args.bias == 0) return score;
    const int reach = int(args.reach), distance = int(slot) - int(tile.run->first_slot + tile.token(query));
    const uint bucket = load_byte(args.buckets + uint(reach + clamp(distance, -reach, reach)));
    return score + ((float*)args.bias)[bucket * args.sharers * args.cache.n_heads + tile.head(query)];
}

void load_queries(AttentionArguments args, Tile tile, uint thread) {
    const uint size = args.cache.keys.size, n_quads = (size + 7) / 8 * 2;
    for (uint i = thread; i < tile.count * n_quads; i += 128) {
        const uint query = i / n_quads, quad = i % n_quads;
        float4 values = float4(0.0f);
        [unroll] for (uint j = 0; j < 4; ++j) {
            if (4 * quad + j < size) values[j] = row_of(args.queries, tile.row(query))[tile.head(query) * size + 4 * quad + j];
        }
        queries[query][quad] = values;
    }
}

// Leaves the products of one slot's key with each query.
void multiply_key(AttentionArguments args, Tile tile, Address head, uint thread) {
    float products[group_queries];
    [unroll] for (uint q = 0; q < group_queries; ++q) products[q] = 0.0f;
    for (uint i = 0; 8 * i < args.cache.keys.size; ++i) {
        const Eight key = read_eight(head, args.cache.keys, SPECIALIZED(args.variant) % 256, i);
        [unroll] for (uint q = 0; q < group_queries; ++q) {
            if (q < tile.count) products[q] += dot(queries[q][2 * i], key.low) + dot(queries[q][2 * i + 1], key.high);
        }
    }
    [unroll] for (uint q = 0; q < group_queries; ++q) weights[q][thread] = products[q];
}

// `x` is the tile and the part, `y` the key head and `z` the run. It takes 128 slots at a time. A thread first scores
// one slot, then helps with one query's softmax, and then blends eight dimensions of some of the slots.
KERNEL(attend, AttentionArguments) {
    TokenRun* run = run_of(args.batch, group.z);
    const uint part = group.x % args.n_parts, first = group.x / args.n_parts * group_queries;
    if (first >= run->n_rows * args.sharers) return;
    Tile tile = {run, first, min(run->n_rows * args.sharers - first, group_queries), group.y, args.sharers};
    const Slots all = {visible(run, args.cache, tile.token(0)).begin, visible(run, args.cache, tile.token(tile.count - 1)).end};
    const Slots slots = part_of(all, part, args.n_parts);
    const uint query = thread / lanes, lane = thread % lanes;
    const uint n_eights = (args.cache.values.size + 7) / 8, n_teams = 128 / n_eights, team = thread / n_eights;
    load_queries(args, tile, thread);

    float top = hidden, sum = 0.0f;
    Eight blends[group_queries];
    [unroll] for (uint q = 0; q < group_queries; ++q) blends[q].low = blends[q].high = float4(0.0f);
    for (uint start = slots.begin; start < slots.end; start += 128) {
        const uint count = min(slots.end - start, 128u);
        GroupMemoryBarrierWithGroupSync();
        if (thread < count) {
            heads[thread] = find_head(pages_of(args.batch, run, args.cache), args.cache, start + thread, group.y);
            multiply_key(args, tile, heads[thread], thread);
        }
        GroupMemoryBarrierWithGroupSync();

        float highest = top;
        for (uint i = lane; i < count; i += lanes) {
            weights[query][i] = query < tile.count ? score_of(args, tile, query, start + i, weights[query][i]) : hidden;
            highest = max(highest, weights[query][i]);
        }
        lane_values[query][lane] = highest;
        GroupMemoryBarrierWithGroupSync();
        [unroll] for (uint i = 0; i < lanes; ++i) highest = max(highest, lane_values[query][i]);
        const float correction = exp(top - highest);
        top = highest;
        sum *= correction;
        for (uint i = lane; i < count; i += lanes) {
            weights[query][i] = weights[query][i] == hidden ? 0.0f : exp(weights[query][i] - top);
            sum += weights[query][i];
        }
        if (lane == 0) corrections[query] = correction;
        GroupMemoryBarrierWithGroupSync();

        [unroll] for (uint q = 0; q < group_queries; ++q) {
            blends[q].low *= corrections[q];
            blends[q].high *= corrections[q];
        }
        for (uint i = team; i < count && team < n_teams; i += n_teams) {
            const Eight value = read_eight(heads[i], args.cache.values, SPECIALIZED(args.variant) / 256, thread % n_eights);
            [unroll] for (uint q = 0; q < group_queries; ++q) {
                blends[q].low += weights[q][i] * value.low;
                blends[q].high += weights[q][i] * value.high;
            }
        }
    }

    GroupMemoryBarrierWithGroupSync();
    lane_values[query][lane] = sum;
    if (lane == 0) tops[query] = top;
    for (uint q = 0; q < tile.count; ++q) {
        [unroll] for (uint i = 0; i < 4; ++i) {
            weights[i][thread] = blends[0].low[i];
            weights[4 + i][thread] = blends[0].high[i];
        }
        // Indexing by `q` would take the blends out of registers.
        [unroll] for (uint i = 0; i + 1 < group_queries; ++i) blends[i] = blends[i + 1];
        GroupMemoryBarrierWithGroupSync();
        for (uint i = thread; i < args.cache.values.size; i += 128) {
            float blend = 0.0f, total = 0.0f;
            for (uint t = 0; t < n_teams; ++t) blend += weights[i % 8][t * n_eights + i / 8];
            for (uint l = 0; l < lanes; ++l) total += lane_values[q][l];
            store_part(args, tile.row(q), tile.head(q), part, i, blend, tops[q], total);
        }
        GroupMemoryBarrierWithGroupSync();
    }
}

groupshared float part_tops[128], part_sums[128];

// `x` is the query head and `y` the token. There are at most 128 parts.
KERNEL(merge_parts, AttentionArguments) {
    const uint size = args.cache.values.size;
    float* results = part_result(args, group.y, group.x, 0);
    if (thread < args.n_parts) {
        part_tops[thread] = results[thread * (size + 2) + size];
        part_sums[thread] = results[thread * (size + 2) + size + 1];
    }
    GroupMemoryBarrierWithGroupSync();
    float top = hidden;
    for (uint part = 0; part < args.n_parts; ++part) top = max(top, part_tops[part]);
    for (uint i = thread; i < size; i += 128) {
        float blend = 0.0f, sum = 0.0f;
        for (uint part = 0; part < args.n_parts; ++part) {
            const float share = exp(part_tops[part] - top);
            blend += share * results[part * (size + 2) + i];
            sum += share * part_sums[part];
        }
        row_of(args.output, group.y)[group.x * size + i] = blend * blend_factor(args, group.x, top, sum);
    }
}
