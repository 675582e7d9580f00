// The numbers that a format can store: grids of levels for its weights, and small floats for its scales.
#pragma once

#include <array>

#include "quant/codebooks.h"
#include "quant/encode/lanes.h"
#include "quant/half.h"

namespace llama::encode {

// A grid has its `lowest` and `highest` levels, the smallest `gap` between two, the level `nearest` to a value, and
// the `code` that stands for that level.
template <int first, int last>
struct Integers {
    static constexpr float lowest = first, highest = last, gap = 1;
    static Floats nearest(Floats value) { return round(clamp(value, lowest, highest)); }
    static Ints code(Floats value) { return truncate(nearest(value)) - first; }
};

struct Signs {
    static constexpr float lowest = -1, highest = 1, gap = 2;
    static Floats nearest(Floats value) { return value >= 0 ? all(1) : all(-1); }
    static Ints code(Floats value) { return (value >= 0) & 1; }
};

// E2M1 floats, doubled: 0, 1, 2, 3, 4, 6, 8, 12 and their negatives.
struct Float4 {
    static constexpr float lowest = -12, highest = 12, gap = 1;
    static Floats magnitude(Floats value) { return round_to_precision<1>(min(abs(value), all(highest)), 2); }
    static Floats nearest(Floats value) { return with_sign(magnitude(value), value); }
    static Ints code(Floats value) {
        const Floats level = magnitude(value);
        return truncate(min(min(level, level * 0.5f + 2), level * 0.25f + 4)) | ((value < 0) & (level > 0) & 8);
    }
};

// The levels of IQ4_NL and IQ4_XS. Midpoints between them are multiples of a half, so a table finds the nearest.
struct NonLinear {
    static constexpr auto& levels = codebooks::iq4_levels;
    static constexpr float lowest = levels[0], highest = levels[15], gap = 11;

    struct Entry {
        float level;
        int32_t code;
    };
    static constexpr auto table = [] {
        std::array<Entry, static_cast<int>(2 * (highest - lowest)) + 1> entries{};
        int code = 0;
        for (size_t i = 0; i < entries.size(); ++i) {
            if (code < 15 && static_cast<float>(i) + 2 * lowest >= levels[code] + levels[code + 1]) ++code;
            entries[i] = {static_cast<float>(levels[code]), code};
        }
        return entries;
    }();

    static Ints index(Floats value) { return truncate(clamp(value, lowest, highest) * 2 - 2 * lowest); }
    static Floats nearest(Floats value) {
        const Ints i = index(value);
        return Floats{table[i[0]].level, table[i[1]].level, table[i[2]].level, table[i[3]].level};
    }
    static Ints code(Floats value) {
        const Ints i = index(value);
        return Ints{table[i[0]].code, table[i[1]].code, table[i[2]].code, table[i[3]].code};
    }
};

// A kind of scale has its `largest` value, the value `nearest` to any other, and the `bits` of such a value. One that
// is `coarse` is too far from its neighbours to be fitted first and rounded later, and has a `next` value up.
struct Half {
    static constexpr float largest = half_max;
    static constexpr bool coarse = false;
    static Floats nearest(Floats value) {
        // Among the last few subnormals, rounding down would clip much of a block, or all of it.
        const Floats magnitude = min(abs(value), all(largest));
        const Floats raised = magnitude < 0x1p-20f ? magnitude + 0x1.fp-26f : magnitude;
        return with_sign(round_to_precision<10>(raised, 0x1p-14f), value);
    }
    static uint16_t bits(float value) { return value == 0 ? 0 : float_to_half(value); }
};

// E8M0, halved to match Float4.
struct PowerOfTwo {
    static constexpr float largest = 0x1p124f;
    static constexpr bool coarse = true;
    static Floats nearest(Floats value) {
        return keep_bits(clamp(abs(value) * 1.41421356f, 0x1p-126f, largest), 0x7f800000);
    }
    static Floats next(Floats scale) { return nearest(scale * 2); }
    static uint8_t bits(float value) { return static_cast<uint8_t>((std::bit_cast<uint32_t>(value) >> 23) + 1); }
};

// Unsigned E4M3, halved to match Float4.
struct Float8 {
    static constexpr float largest = 224;
    static constexpr bool coarse = true;
    static Floats nearest(Floats value) { return round_to_precision<3>(clamp(abs(value), 0x1p-10f, largest), 0x1p-7f); }
    static Floats next(Floats scale) { return nearest(max(scale * 1.09f, scale + 0x1p-10f)); }
    static uint8_t bits(float value) {
        if (value < 0x1p-7f) return static_cast<uint8_t>(value * 0x1p10f);
        return static_cast<uint8_t>((std::bit_cast<uint32_t>(value) >> 20) - ((127 - 8) << 3));
    }
};

} // namespace llama::encode
