// A band is two vectors' worth of a state's columns. As in the weights' tiles, a lane is one output and adds up its
// rows in order, so nothing is summed across lanes.
#pragma once

#include "backends/cpu/recurrent_kernels.h"
#include "backends/cpu/simd/simd.h"

namespace llama::cpu {
namespace {

struct Band {
    Floats low, high;
};

constexpr int band_columns = 2 * lanes;
static_assert(state_strip % band_columns == 0);

inline Band operator*(Band a, float b) { return {a.low * b, a.high * b}; }
inline Band operator*(Band a, Band b) { return {a.low * b.low, a.high * b.high}; }
inline Band operator+(Band a, Band b) { return {a.low + b.low, a.high + b.high}; }
inline Band fma(float a, Band b, Band c) { return {fma(splat(a), b.low, c.low), fma(splat(a), b.high, c.high)}; }
inline Band fma(Band a, Band b, Band c) { return {fma(a.low, b.low, c.low), fma(a.high, b.high, c.high)}; }

inline Band load_band(const float* from) { return {load<Floats>(from), load<Floats>(from + lanes)}; }

inline void store_band(float* to, Band band) {
    store(to, band.low);
    store(to + lanes, band.high);
}

inline Band load_band(const float* from, int count) {
    return {load_up_to(from, count), count > lanes ? load_up_to(from + lanes, count - lanes) : Floats{}};
}

inline void store_band(float* to, Band band, int count) {
    store_up_to(to, band.low, count);
    if (count > lanes) store_up_to(to + lanes, band.high, count - lanes);
}

template <class Float>
Float* row_of(Strided<Float> rows, int row) {
    return rows.first + row * rows.stride;
}

// Where the band that starts at `column` lies in a state.
inline size_t band_offset(int n_rows, int column) {
    return static_cast<size_t>(column / state_strip) * n_rows * state_strip + column % state_strip;
}

// In decoding, states come from memory. Called for each row of each band, this has the next strip arrive meanwhile.
inline void fetch_ahead(const HeadRun& head, int column, int row) {
    if (head.n_tokens > 4) return;
    const float* const ahead = head.state + static_cast<size_t>(column + state_strip) * head.key_size;
    for (int i = 0; i < band_columns; i += 16) __builtin_prefetch(ahead + row * band_columns + i, 0, 2);
}

// The sum of a band's rows, each times its element of `key`.
inline Band recall(const float* band, const float* key, int n_rows) {
    Band sum{};
    for (int i = 0; i < n_rows; ++i) sum = fma(key[i], load_band(band + i * state_strip), sum);
    return sum;
}

inline float sum_of_squares(const float* values, int count) {
    Floats squares{};
    for (int i = 0; i < count; i += lanes) {
        const Floats x = load_up_to(values + i, count - i);
        squares = fma(x, x, squares);
    }
    return sum_of(squares);
}

} // namespace
} // namespace llama::cpu
