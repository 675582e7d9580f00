#include "backends/gpu/scripter.h"

namespace llama::gpu {

void write(const op::NgramLookup& op, Scripter& s) {
    static_assert(sizeof(op::NgramLookup::Head) == sizeof(NgramHead));
    const uint n_heads = op.heads.size(), columns = op.table->columns;
    const NgramArguments arguments{s.batch,
                                   s.send(op.multipliers),
                                   s.send(op.heads),
                                   s.scratch(sizeof(uint) * s.n_rows * n_heads),
                                   static_cast<uint>(op.multipliers.size()),
                                   n_heads,
                                   static_cast<uint>(op.state),
                                   op.boundary,
                                   s.shape.has_tokens ? -1 : op.placeholder};
    const Matrix& table = *s.weights.matrix(op.table);
    s.launch_by_row("hash_ngrams", n_heads, arguments);
    s.launch("remember_tokens", {1, s.shape.n_runs, 1}, arguments);
    s.launch("look_up_rows", {groups_for(divide_up(columns, 16u)), s.n_rows, n_heads},
             LookupArguments{table, {}, s.rows(op.out), arguments.indices, n_heads, columns, 1}, variant_of(table));
}

void write(const op::Affinity& op, Scripter& s) {
    s.launch("find_affinities", {static_cast<uint>(op.out.width), s.n_rows, 1},
             AffinityArguments{s.rows(op.queries), s.rows(op.keys), s.rows(op.out)});
}

void write(const op::ChooseBlocks& op, Scripter& s) {
    const uint size = op.size, n_blocks = divide_up(s.shape.most_slots, size);
    const Rows scores{s.scratch(sizeof(float) * s.n_rows * n_blocks), n_blocks, n_blocks};
    const BlockArguments arguments{s.batch, s.rows(op.queries), scores, s.rows(op.out), s.pages.cache(op.cache), size};
    s.launch_by_row("score_blocks", n_blocks, arguments);
    s.launch_by_row("choose_blocks", 1, arguments);
}

} // namespace llama::gpu
