#include <cstddef>

#include "backends/gpu/scripter.h"

namespace llama::gpu {
namespace {

void look_up(const Weight& table, op::Lookup::By by, float scale, Value residual, Value out, Scripter& s) {
    LookupArguments arguments{{}, s.rows(residual), s.rows(out), 0, 0, static_cast<uint>(table.columns), scale};
    if (const Matrix* const matrix = s.weights.matrix(&table)) {
        arguments.table = *matrix;
        arguments.indices = s.batch.tokens + offsetof(Token, indices) + sizeof(int) * static_cast<int>(by);
        arguments.index_stride = sizeof(Token) / sizeof(int);
    } else {
        const auto [rows, data] = *s.weights.table(&table);
        const size_t bytes = table.row_bytes(), overrun = 32 * sizeof(float);
        const auto gather = [=, data = data, count = s.n_rows](const MicroBatch& batch, std::byte* to) {
            for (uint t = 0; t < count; ++t) std::memcpy(to + t * bytes, data + batch.index(by, t) * bytes, bytes);
        };
        arguments.table = rows;
        arguments.table.rows = s.n_rows;
        arguments.table.data = s.send(s.n_rows * bytes + overrun, gather);
    }
    s.launch("look_up_rows", {groups_for(divide_up(table.columns, 16)), s.n_rows, 1}, arguments,
             variant_of(arguments.table));
}

void combine(const ElementwiseArguments& arguments, Scripter& s) {
    s.launch_by_row("combine_rows", arguments.output.width, arguments);
}

} // namespace

void write(const op::Input& op, Scripter& s) {
    if (!s.shape.has_vectors && !op.table) return combine({{}, {}, {}, s.rows(op.out), Curve::none, 0, 0, 0, 0, 0}, s);
    if (!s.shape.has_vectors) return look_up(*op.table, op::Lookup::By::token, op.scale, {}, op.out, s);
    const Rows vectors = s.send_rows(op.out.width, [](const MicroBatch& batch) { return batch.vectors; });
    combine({vectors, {}, {}, s.rows(op.out), Curve::none, op.scale, 0, 0, 0, 0}, s);
}

void write(const op::Lookup& op, Scripter& s) {
    if (!op.skips_vectors || !s.shape.has_vectors) return look_up(*op.table, op.by, op.scale, op.residual, op.out, s);
    combine({{}, {}, s.rows(op.residual), s.rows(op.out), Curve::none, 0, 0, 0, 0, 0}, s);
}

void write(const op::Norm& op, Scripter& s) {
    if (fused_norm(op.out, s) || fused_step(s)) return;
    s.launch("normalize_rows", {static_cast<uint>(op.in.width / op.size), s.n_rows, 1},
             NormArguments{s.rows(op.in), s.rows(op.gain), s.rows(op.bias), s.rows(op.residual), s.rows(op.out),
                           static_cast<uint>(op.size), op.centred, op.epsilon, 0});
}

void write(const op::Elementwise& op, Scripter& s) {
    static_assert(static_cast<Curve>(Activation::clamped_swiglu) == Curve::clamped_swiglu);
    const auto [lowest, highest] = op.bounds.value_or(op::Elementwise::Bounds{});
    combine({s.rows(op.in), s.rows(op.factor), s.rows(op.residual), s.rows(op.out), static_cast<Curve>(op.activation),
             op.scale, op.bounds.has_value(), lowest, highest, 0},
            s);
}

void write(const op::Arrange& op, Scripter& s) {
    const uint n_groups = op.n_groups;
    int done = 0;
    for (const op::Arrange::Piece& piece : op.pieces) {
        const uint width = piece.width;
        s.launch_by_row("arrange_rows", width * n_groups,
                        ArrangeArguments{s.rows(piece.in.columns(piece.first, piece.width)),
                                         s.rows(op.out.columns(done, piece.width)), width, width,
                                         static_cast<uint>(piece.step), op.out.width / n_groups, n_groups});
        done += piece.width;
    }
}

void write(const op::KeepOutputs& op, Scripter& s) {
    const uint count = s.shape.n_outputs;
    if (count > 0 && count < s.n_rows) {
        const Address outputs = s.send(count * sizeof(int), [](const MicroBatch& batch, std::byte* to) {
            std::memcpy(to, batch.outputs.data(), batch.outputs.size_bytes());
        });
        for (const Value value : op.live) {
            s.launch("keep_rows", {groups_for(value.width), 1, 1}, KeepArguments{s.rows(value), outputs, count});
        }
    }
    s.n_rows = count;
}

void write(const op::Emit& op, Scripter& s) {
    if (s.shape.wants_embeddings) {
        s.fetch_rows(s.rows(op.in), [](const MicroBatch& batch, std::span<const float> all) {
            std::ranges::copy(all, batch.embeddings);
        });
    }
    if (!s.shape.wants_result) s.n_rows = 0;
}

void write(const op::Send& op, Scripter& s) {
    s.fetch_rows(s.rows(op.in), [&op](const MicroBatch& batch, std::span<const float> all) {
        std::ranges::copy(all, op.rows + batch.first_row * op.in.width);
    });
}

void write(const op::Receive& op, Scripter& s) {
    const auto source = [&op](const MicroBatch& batch) { return op.rows + batch.first_row * op.out.width; };
    s.copy_rows(s.send_rows(op.out.width, source), s.rows(op.out));
}

} // namespace llama::gpu
