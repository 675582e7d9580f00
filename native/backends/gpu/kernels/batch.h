// Finds a micro-batch's tokens, and the slots that they see. The twins share this.
#pragma once

DEVICE Token* token_of(Batch batch, uint row) { return (Token*)batch.tokens + row; }
DEVICE TokenRun* run_of(Batch batch, uint run) { return (TokenRun*)batch.runs + run; }
DEVICE float* state_of(TokenRun* run, uint offset) { return (float*)run->state + offset; }

struct Slots {
    uint begin, end;
};

// As Run::visible.
DEVICE Slots visible(TokenRun* run, Cache cache, uint i) {
    const uint next = run->first_slot + i + 1;
    const uint ahead = cache.window > 0 ? run->ahead_in_windows : run->ahead_in_full;
    Slots slots = {0, ahead != 0 ? run->first_slot + run->n_rows : next};
    if (cache.window > 0) slots.begin = max(next - min(next, cache.window), run->first_seen);
    if (cache.encoded != 0) slots.end = run->n_encoded;
    return slots;
}

// Parts begin at multiples of 16. Some may be empty.
DEVICE Slots part_of(Slots all, uint part, uint n_parts) {
    const uint base = all.begin / 16 * 16, length = ((all.end - base + n_parts - 1) / n_parts + 15) / 16 * 16;
    const Slots slots = {max(base + part * length, all.begin), min(base + (part + 1) * length, all.end)};
    return slots;
}

DEVICE Address* pages_of(Batch batch, TokenRun* run, Cache cache) {
    return (Address*)batch.pages + run->pages[cache.pool];
}

DEVICE Address find_head(Address* pages, Cache cache, uint slot, uint head) {
    return pages[slot / slots_in_page] + Address(slot % slots_in_page) * cache.slot_bytes +
           (cache.offset + head * cache.head_bytes);
}

// A score that stands for a hidden slot. Drivers need not honour infinities.
static const float hidden = -1e30f;

DEVICE float* part_result(AttentionArguments args, uint row, uint head, uint part) {
    const uint index = (row * args.sharers * args.cache.n_heads + head) * args.n_parts + part;
    return (float*)(args.parts + Address(index) * (args.cache.values.size + 2) * 4);
}

// What turns a query's blend of all its slots into its output, given their top score and their sum relative to that.
DEVICE float blend_factor(AttentionArguments args, uint head, float top, float sum) {
    const float sink = element_or(args.sinks, head, hidden), highest = max(top, sink), kept = exp(top - highest);
    const float total = sum * kept + (args.sinks != 0 ? exp(sink - highest) : 0.0f);
    return total == 0.0f ? 0.0f : kept / total;
}

// Takes one dimension of a query's blend of one part of its slots.
DEVICE void store_part(AttentionArguments args, uint row, uint head, uint part, uint i, float blend, float top,
                       float sum) {
    if (args.n_parts == 1) {
        row_of(args.output, row)[head * args.cache.values.size + i] = blend * blend_factor(args, head, top, sum);
        return;
    }
    float* result = part_result(args, row, head, part);
    result[i] = blend;
    if (i != 0) return;
    result[args.cache.values.size] = top;
    result[args.cache.values.size + 1] = sum;
}
