#include "basics.h"
#include "reduce.h"
#include "values.h"

static const uint rivals_at_once = 32;

groupshared float scores[max_routed_experts];
groupshared uint ranks[max_routed_experts], group_ranks[max_routed_experts], chosen[max_routed_experts];

// Integers in the order of the floats, all above 0. Even with a NaN, every choice then gets an expert of its own.
uint ordered(float value) {
    const uint raw = asuint(value) == 0x80000000u ? 0 : asuint(value);
    return max((raw & 0x80000000u) != 0 ? ~raw : raw | 0x80000000u, 1u);
}

float rank_of(RouteArguments args, uint expert) { return scores[expert] + element_or(args.bias, expert, 0.0f); }

// `other_rank` is above 0.
uint beats(uint rank, uint index, uint other_rank, uint other) {
    return rank > other_rank - (index < other ? 1 : 0) ? 1 : 0;
}

void close_weak_groups(RouteArguments args, uint thread) {
    const uint size = args.logits.width / args.n_groups;
    for (uint g = thread; g < args.n_groups; g += 128) {
        float best = -1e38f, second = -1e38f;
        for (uint e = g * size; e < (g + 1) * size; ++e) {
            second = max(second, min(best, rank_of(args, e)));
            best = max(best, rank_of(args, e));
        }
        group_ranks[g] = ordered(args.sigmoid != 0 && size > 1 ? best + second : best);
    }
    GroupMemoryBarrierWithGroupSync();
    for (uint e = thread; e < args.logits.width; e += 128) {
        uint place = 0;
        for (uint g = 0; g < args.n_groups; ++g) place += beats(group_ranks[g], g, group_ranks[e / size], e / size);
        if (place >= args.n_open_groups) ranks[e] = 0;
    }
    GroupMemoryBarrierWithGroupSync();
}

// `y` is the token. An expert's place is the number that beat it.
KERNEL(route_tokens, RouteArguments) {
    const uint n_experts = args.logits.width, n_chosen = args.experts.width;
    float* logits = row_of(args.logits, group.y);
    float highest = -1e38f, total = 0.0f;
    if (args.sigmoid == 0) {
        for (uint e = thread; e < n_experts; e += 128) highest = max(highest, logits[e]);
        highest = group_max(highest, thread);
        for (uint e = thread; e < n_experts; e += 128) total += exp(logits[e] - highest);
        total = group_sum(total, thread);
    }
    for (uint e = thread; e < n_experts; e += 128) {
        scores[e] = args.sigmoid != 0 ? logistic(logits[e]) : exp(logits[e] - highest) / total;
        ranks[e] = ordered(rank_of(args, e));
    }
    if (thread < rivals_at_once && n_experts + thread < max_routed_experts) ranks[n_experts + thread] = 0;
    GroupMemoryBarrierWithGroupSync();
    if (args.n_groups > 1) close_weak_groups(args, thread);

    for (uint e = thread; e < n_experts; e += 128) {
        uint place = 0;
        const uint rank = ranks[e];
        for (uint first = 0; first < n_experts; first += rivals_at_once) {
            [unroll] for (uint i = 0; i < rivals_at_once; ++i) place += beats(ranks[first + i], first + i, rank, e);
        }
        if (rank != 0 && place < n_chosen) chosen[place] = e;
    }
    GroupMemoryBarrierWithGroupSync();
    for (uint choice = thread; choice < n_chosen; choice += 128) {
        float sum = args.sigmoid != 0 ? 1e-20f : 0.0f;
        for (uint i = 0; i < n_chosen; ++i) sum += scores[chosen[i]];
        const uint e = chosen[choice];
        const float share = args.normalize != 0 ? scores[e] / sum : scores[e];
        row_of(args.experts, group.y)[choice] = float(e);
        row_of(args.shares, group.y)[choice] = share * args.scale * element_or(args.expert_scales, e, 1.0f);
    }
}

groupshared uint n_listed;

// `x` is the expert. The order of a list varies, and no result depends on it.
KERNEL(list_pairs, ListArguments) {
    uint* list = (uint*)args.lists + group.x * (args.n_tokens + 1);
    if (thread == 0) n_listed = 0;
    GroupMemoryBarrierWithGroupSync();
    for (uint token = thread; token < args.n_tokens; token += 128) {
        uint found = args.chosen.width;
        for (uint choice = 0; choice < args.chosen.width; ++choice) {
            if (row_of(args.chosen, token)[choice] == float(group.x)) found = choice;
        }
        if (found == args.chosen.width) continue;
        uint place;
        InterlockedAdd(n_listed, 1, place);
        list[1 + place] = token * args.chosen.width + found;
    }
    GroupMemoryBarrierWithGroupSync();
    if (thread == 0) list[0] = n_listed;
}

KERNEL(mix_experts, MixArguments) {
    const uint column = group.x * 128 + thread, width = args.output.width;
    if (column >= width) return;
    const float residual = value_or(args.residual, group.y, column, 0.0f);
    float sum = 0.0f;
    for (uint choice = 0; choice < args.shares.width; ++choice) {
        sum += row_of(args.shares, group.y)[choice] * row_of(args.results, group.y)[choice * width + column];
    }
    row_of(args.output, group.y)[column] = residual + args.scale * sum;
}

KERNEL(fill_misses, MissArguments) {
    const uint column = group.x * 128 + thread, width = args.output.width;
    if (column >= width || row_of(args.slots, group.y)[column / (width / args.slots.width)] != -1.0f) return;
    row_of(args.output, group.y)[column] = row_of(args.input, group.y)[column];
}
