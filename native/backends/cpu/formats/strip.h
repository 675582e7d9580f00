// The layout of a strip. A block's field at offset o, of width w, goes to place(o) * strip_rows + w * r for row r.
// So the layout needs to know only which of a format's fields are narrower, and takes the rest as words.
#pragma once

#include "backends/cpu/simd/simd.h"
#include "backends/cpu/tiles.h"

namespace llama::cpu {
namespace {

constexpr int strip_vectors = 2;
constexpr int strip_rows = strip_vectors * lanes;
static_assert(strip_rows <= max_strip_rows);

// One block of `lanes` rows of a strip.
struct Fields {
    const std::byte* block;
    int vector;

    Ints word(size_t place) const { return load<Ints>(block + place * strip_rows + vector * lanes * 4); }
    const std::byte* half_word(size_t place) const { return block + place * strip_rows + vector * lanes * 2; }
    Floats half(size_t place) const { return load_halves(half_word(place)); }

    // The i-th of a row of fields that are `bits` wide and do not cross words.
    Ints field(size_t place, int bits, size_t i) const {
        return word(place + i * bits / 32 * 4) >> i * bits % 32 & ((1 << bits) - 1);
    }
};

// A format's block in the file: its size, and where its narrow fields are.
template <size_t bytes_, size_t narrow_begin_, size_t n_narrow, size_t narrow_width_ = 2>
struct Stored : Fields {
    static constexpr size_t bytes = bytes_, narrow_width = narrow_width_;
    static constexpr size_t narrow_begin = narrow_begin_, narrow_end = narrow_begin + n_narrow * narrow_width;

    // A format may move its fields into the order that they are read in. Processors fetch ahead far better for one
    // rising stream of addresses than for anything else, software prefetches included.
    static constexpr size_t place(size_t offset) { return offset; }
};

// Walks a row as stretches of fields of one width: visit(block's offset, offset in the block, bytes, width).
template <class Format>
void for_each_stretch(size_t row_bytes, auto visit) {
    if constexpr (Format::size == 1) {
        visit(0, 0, row_bytes, Format::bytes);
    } else {
        for (size_t block = 0; block < row_bytes; block += Format::bytes) {
            visit(block, 0, Format::narrow_begin, 4);
            visit(block, Format::narrow_begin, Format::narrow_end - Format::narrow_begin, Format::narrow_width);
            visit(block, Format::narrow_end, Format::bytes - Format::narrow_end, 4);
        }
    }
}

// Sixteen bytes of one block of every row.
template <class Format>
void interleave_piece(const std::byte* rows, size_t row_bytes, size_t offset, size_t width, std::byte* block) {
    LLAMA_UNROLL for (int v = 0; v < strip_vectors; ++v) {
        const auto field = [&](size_t at) { return block + Format::place(at) * strip_rows + v * lanes * width; };
        Ints words[4];
        load_transposed(rows + v * lanes * row_bytes + offset, row_bytes, words);
        LLAMA_UNROLL for (int w = 0; w < 4; ++w) {
            if (width == 4) {
                store(field(offset + 4 * w), words[w]);
            } else {
                store(field(offset + 4 * w), to_shorts(words[w]));
                store(field(offset + 4 * w + 2), to_shorts(words[w] >> 16));
            }
        }
    }
}

template <class Format>
[[gnu::flatten]] void interleave(const std::byte* rows, size_t row_bytes, int n_rows, std::byte* strip) {
    if (n_rows < strip_rows) __builtin_memset(strip, 0, row_bytes * strip_rows);
    for_each_stretch<Format>(row_bytes, [&](size_t start, size_t begin, size_t bytes, size_t width) {
        std::byte* const block = strip + start * strip_rows;
        if (n_rows == strip_rows && bytes >= 16) {
            // The last piece may overlap the one before.
            for (size_t done = 0; done < bytes; done += 16) {
                interleave_piece<Format>(rows + start, row_bytes, begin + lesser(done, bytes - 16), width, block);
            }
            return;
        }
        for (size_t offset = begin; offset < begin + bytes; offset += width) {
            std::byte* const field = block + Format::place(offset) * strip_rows;
            for (int r = 0; r < n_rows; ++r)
                __builtin_memcpy(field + r * width, rows + r * row_bytes + start + offset, width);
        }
    });
}

template <class Format>
[[gnu::flatten]] void extract(const std::byte* strip, int row, size_t row_bytes, std::byte* out) {
    for_each_stretch<Format>(row_bytes, [&](size_t start, size_t begin, size_t bytes, size_t width) {
        for (size_t offset = begin; offset < begin + bytes; offset += width) {
            __builtin_memcpy(out + start + offset, strip + (start + Format::place(offset)) * strip_rows + row * width,
                             width);
        }
    });
}

} // namespace
} // namespace llama::cpu
