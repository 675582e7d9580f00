// Finds a matrix's blocks and reads their fields. The twins share this.
#pragma once

// What the compiler should know of a matrix, so that it keeps only the code for that.
struct Format {
    uint type;
    bool plain;
    bool whole; // it is surely not in parts
};

struct MatrixRow {
    Address bodies, extras, codebook;
};

struct Block {
    Address head, body, tail, codebook;
    bool plain;
};

DEVICE Format format_of(uint variant) {
    const Format format = {variant & 255, (variant & variant_plain) != 0, false};
    return format;
}

// A row beyond the last gives the last.
DEVICE MatrixRow find_row(Matrix matrix, Format format, uint expert, uint wanted) {
    const uint row = min(wanted, matrix.rows - 1), height = format.plain ? 1 : strip_rows;
    uint strip = expert * ((matrix.rows + height - 1) / height) + row / height;
    Address start = matrix.data;
    if (!format.whole && matrix.strips_in_part != 0) {
        start = ((Address*)start)[strip / matrix.strips_in_part];
        strip %= matrix.strips_in_part;
    }
    start += Address(strip) * matrix.strip_bytes;
    const Geometry shape = geometry_of(format.type);
    const uint extras = matrix.n_blocks * shape.cells * cell_bytes * height + row % height * (shape.head + shape.tail);
    const MatrixRow found = {start + row % height * cell_bytes, start + extras, matrix.codebook};
    return found;
}

DEVICE Block find_block(MatrixRow row, Format format, uint index) {
    const Geometry shape = geometry_of(format.type);
    const uint body_bytes = shape.cells * cell_bytes, extra_bytes = shape.head + shape.tail;
    if (format.plain) {
        const Address start = row.bodies + index * (body_bytes + extra_bytes);
        const Block whole = {start, start + shape.head, start + shape.head + body_bytes, row.codebook, true};
        return whole;
    }
    const Address head = row.extras + Address(index) * (strip_rows * extra_bytes);
    const Block split = {head, row.bodies + Address(index) * (strip_rows * body_bytes), head + shape.head, row.codebook,
                         false};
    return split;
}

DEVICE uint load_anywhere(Address at) {
    const uint odd = uint(at) & 3, low = load_word(at - odd);
    if (odd == 0) return low;
    return low >> 8 * odd | load_word(at - odd + 4) << (32 - 8 * odd);
}

DEVICE uint load_two_shorts(Address at) { return load_short(at) | load_short(at + 2) << 16; }
DEVICE float load_half(Address at) { return from_half(load_short(at)); }

DEVICE uint word(Block block, uint i) {
    if (block.plain) return load_anywhere(block.body + 4 * i);
    return load_word(block.body + i / 4 * strip_rows * cell_bytes + i % 4 * 4);
}

DEVICE uint4 cell(Block block, uint i) {
    if (!block.plain) return load_cell(block.body, i * strip_rows);
    return make_uint4(word(block, 4 * i), word(block, 4 * i + 1), word(block, 4 * i + 2), word(block, 4 * i + 3));
}

DEVICE uint bits(uint from, uint first, uint count) { return from >> first & ((1u << count) - 1); }
DEVICE uint short_of(Block block, uint i) { return bits(word(block, i / 2), i % 2 * 16, 16); }
DEVICE uint byte_of(Block block, uint i) { return bits(word(block, i / 4), i % 4 * 8, 8); }
