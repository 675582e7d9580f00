#include "backends/gpu/packing.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "quant/codebooks.h"

namespace llama::gpu {
namespace {

constexpr uint line_bytes = strip_rows * cell_bytes;

const codebooks::Codebook* codebook_of(Type type) {
    switch (type) {
    case Type::iq1_s:
    case Type::iq1_m: return &codebooks::iq1;
    case Type::iq2_xxs: return &codebooks::iq2_xxs;
    case Type::iq2_xs: return &codebooks::iq2_xs;
    case Type::iq2_s: return &codebooks::iq2_s;
    case Type::iq3_xxs: return &codebooks::iq3_xxs;
    case Type::iq3_s: return &codebooks::iq3_s;
    default: return nullptr;
    }
}

} // namespace

Matrix describe_plain(const Weight& weight) {
    Matrix matrix{};
    matrix.type = static_cast<uint>(weight.type);
    matrix.plain = true;
    matrix.rows = weight.rows;
    matrix.n_blocks = divide_up<uint>(weight.columns, geometry_of(matrix.type).weights);
    matrix.strip_bytes = static_cast<uint>(weight.row_bytes());
    return matrix;
}

Matrix describe_strips(const Weight& weight) {
    Matrix matrix = describe_plain(weight);
    const Geometry shape = geometry_of(matrix.type);
    matrix.plain = false;
    matrix.strip_bytes =
        round_up(matrix.n_blocks * strip_rows * (shape.head + shape.cells * cell_bytes + shape.tail), line_bytes);
    return matrix;
}

size_t count_strips(const Weight& weight) { return divide_up<size_t>(weight.rows, strip_rows) * weight.experts; }

size_t packed_bytes(const Weight& weight) { return count_strips(weight) * describe_strips(weight).strip_bytes; }

void pack_strip(const Weight& weight, size_t index, std::byte* strip) {
    const Matrix matrix = describe_strips(weight);
    const Geometry shape = geometry_of(matrix.type);
    const size_t per_expert = divide_up(matrix.rows, strip_rows), first = index % per_expert * strip_rows;
    const size_t n_rows = std::min<size_t>(strip_rows, matrix.rows - first), row_bytes = weight.row_bytes();
    const std::byte* from = weight.data + (index / per_expert * matrix.rows + first) * row_bytes;
    std::byte* const extras = strip + size_t{matrix.n_blocks} * shape.cells * line_bytes;

    if (is_float(matrix.type)) {
        if (weight.columns % shape.weights != 0) std::fill(strip, extras, std::byte{});
        for (size_t row = 0; row < n_rows; ++row, from += row_bytes) {
            std::byte* to = strip + row * cell_bytes;
            size_t done = 0;
            for (; done + cell_bytes <= row_bytes; done += cell_bytes, to += line_bytes) {
                std::memcpy(to, from + done, cell_bytes);
            }
            if (done < row_bytes) std::memcpy(to, from + done, row_bytes - done);
        }
        return;
    }
    for (size_t row = 0; row < n_rows; ++row) {
        std::byte* to = strip + row * cell_bytes;
        for (size_t block = 0; block < matrix.n_blocks; ++block) {
            std::byte* const extra = extras + (block * strip_rows + row) * (shape.head + shape.tail);
            std::copy_n(from, shape.head, extra);
            from += shape.head;
            for (uint cell = 0; cell < shape.cells; ++cell, from += cell_bytes, to += line_bytes) {
                std::memcpy(to, from, cell_bytes);
            }
            std::copy_n(from, shape.tail, extra + shape.head);
            from += shape.tail;
        }
    }
}

std::vector<uint8_t> expand_codebook(Type type) {
    const codebooks::Codebook* const book = codebook_of(type);
    std::vector<uint8_t> bytes;
    for (int i = 0; book && i < book->size * book->width; ++i) {
        const int weight = book->weight(i / book->width, i % book->width);
        bytes.push_back(static_cast<uint8_t>(type == Type::iq1_s || type == Type::iq1_m ? 8 * weight + 128 : weight));
    }
    return bytes;
}

} // namespace llama::gpu
