// Sums and maxima over a group, in a fixed order and without subgroups. Every thread must call them, and gets the
// result.
#pragma once

groupshared float thread_values[128], eighths[16];

#define REDUCTION(name, combine)                                                                                       \
    float name(float value, uint thread) {                                                                             \
        thread_values[thread] = value;                                                                                 \
        GroupMemoryBarrierWithGroupSync();                                                                             \
        if (thread < 16) {                                                                                             \
            [unroll] for (uint i = 1; i < 8; ++i) value = combine(value, thread_values[thread + 16 * i]);              \
            eighths[thread] = value;                                                                                   \
        }                                                                                                              \
        GroupMemoryBarrierWithGroupSync();                                                                             \
        value = eighths[0];                                                                                            \
        [unroll] for (uint i = 1; i < 16; ++i) value = combine(value, eighths[i]);                                     \
        return value;                                                                                                  \
    }

float plus(float a, float b) { return a + b; }

REDUCTION(group_sum, plus)
REDUCTION(group_max, max)
