#include "graph/kv_rows.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "quant/half.h"

namespace llama {
namespace {

constexpr int block_size = 32;

float saturated(float value) { return std::clamp(value, -half_max, half_max); }

void put_half(float value, std::byte* to) {
    const uint16_t half = float_to_half(value);
    std::memcpy(to, &half, sizeof half);
}

// Writes the scale that makes the value of the largest magnitude `extreme_code`, and gives each value's code.
void round_block(const float* values, float extreme_code, std::byte* scale, int (&codes)[block_size]) {
    float extreme = 0;
    for (int i = 0; i < block_size; ++i) {
        if (std::fabs(values[i]) > std::fabs(extreme) || std::isnan(values[i])) extreme = values[i];
    }
    // Half the range, so that no rounded scale times a code leaves it.
    const float step = half_to_float(float_to_half(std::clamp(extreme, -half_max / 2, half_max / 2) / extreme_code));
    put_half(step, scale);
    const float limit = std::fabs(extreme_code), inverse = std::fabs(step) > 0 ? 1 / step : 0;
    for (int i = 0; i < block_size; ++i) {
        const float code = inverse != 0 ? std::clamp(values[i] * inverse, -limit, limit) : 0;
        codes[i] = static_cast<int>(code + limit + 0.5f) - static_cast<int>(limit);
    }
}

} // namespace

void encode_kv_row(Type type, const float* values, int count, std::byte* row) {
    if (type == Type::f16) {
        for (int i = 0; i < count; ++i) put_half(saturated(values[i]), row + 2 * i);
        return;
    }
    for (int first = 0; first < count; first += block_size) {
        int codes[block_size];
        round_block(values + first, type == Type::q8_0 ? 127 : -8, row, codes);
        row += 2;
        if (type == Type::q8_0) {
            for (const int code : codes) *row++ = static_cast<std::byte>(code);
            continue;
        }
        const auto nibble = [&](int i) { return std::min(codes[i] + 8, 15); };
        for (int i = 0; i < block_size / 2; ++i) *row++ = static_cast<std::byte>(nibble(i) | nibble(i + 16) << 4);
    }
}

} // namespace llama
