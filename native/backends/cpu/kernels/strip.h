// The layout of a strip. It needs to know nothing of a format but which of its fields are two bytes wide: the word at
// offset o of row r goes to o * strip_rows + 4 r, and such a half word to o * strip_rows + 2 r.
#pragma once

#include "backends/cpu/kernels.h"
#include "backends/cpu/simd/simd.h"

namespace llama::cpu {
namespace {

constexpr int strip_vectors = 2;
constexpr int strip_rows = strip_vectors * lanes;
static_assert(strip_rows <= max_strip_rows);

// One block of `lanes` rows of a strip, read by the offsets of the file's own block.
struct Fields {
    const std::byte* block;
    int vector;

    Ints word(size_t offset) const { return load<Ints>(block + offset * strip_rows + vector * lanes * 4); }
    const std::byte* half_word(size_t offset) const { return block + offset * strip_rows + vector * lanes * 2; }
    Floats half(size_t offset) const { return load_halves(half_word(offset)); }
};

// Walks a row as runs of fields of one width: visit(offset, bytes, width).
template <class Format>
void for_each_run(size_t row_bytes, auto visit) {
    if constexpr (Format::bytes == 2) {
        visit(0, row_bytes, 2);
    } else if constexpr (Format::halves_end == Format::halves_begin) {
        visit(0, row_bytes, 4);
    } else {
        for (size_t block = 0; block < row_bytes; block += Format::bytes) {
            visit(block, Format::halves_begin, 4);
            visit(block + Format::halves_begin, Format::halves_end - Format::halves_begin, 2);
            visit(block + Format::halves_end, Format::bytes - Format::halves_end, 4);
        }
    }
}

// Sixteen bytes of every row.
inline void interleave_piece(const std::byte* rows, size_t row_bytes, size_t offset, int width, std::byte* strip) {
    LLAMA_UNROLL for (int v = 0; v < strip_vectors; ++v) {
        Ints words[4];
        load_transposed(rows + v * lanes * row_bytes + offset, row_bytes, words);
        LLAMA_UNROLL for (int w = 0; w < 4; ++w) {
            std::byte* const to = strip + (offset + 4 * w) * strip_rows + v * lanes * width;
            if (width == 4) {
                store(to, words[w]);
            } else {
                store(to, to_shorts(words[w]));
                store(to + 2 * strip_rows, to_shorts(words[w] >> 16));
            }
        }
    }
}

template <class Format>
[[gnu::flatten]] void interleave(const std::byte* rows, size_t row_bytes, int n_rows, std::byte* strip) {
    if (n_rows < strip_rows) __builtin_memset(strip, 0, row_bytes * strip_rows);
    for_each_run<Format>(row_bytes, [&](size_t begin, size_t bytes, int width) {
        if (n_rows == strip_rows && bytes >= 16) {
            // The last piece may overlap the one before.
            for (size_t done = 0; done < bytes; done += 16) {
                interleave_piece(rows, row_bytes, begin + lesser(done, bytes - 16), width, strip);
            }
            return;
        }
        for (size_t offset = begin; offset < begin + bytes; offset += width) {
            for (int r = 0; r < n_rows; ++r) {
                __builtin_memcpy(strip + offset * strip_rows + r * width, rows + r * row_bytes + offset, width);
            }
        }
    });
}

template <class Format>
[[gnu::flatten]] void extract(const std::byte* strip, int row, size_t row_bytes, std::byte* out) {
    for_each_run<Format>(row_bytes, [&](size_t begin, size_t bytes, int width) {
        for (size_t offset = begin; offset < begin + bytes; offset += width) {
            __builtin_memcpy(out + offset, strip + offset * strip_rows + row * width, width);
        }
    });
}

} // namespace
} // namespace llama::cpu
