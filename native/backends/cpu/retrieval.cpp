#include "backends/cpu/retrieval.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace llama::cpu {
namespace {

// A strip at a time, so that no two threads write to one cache line. Keys lie as a state does, a block to a column.
void gather_keys(const op::ChooseBlocks& op, const Workspace& workspace, const Run& run, int n_blocks, float* keys) {
    const KvShape& shape = workspace.memory.caches[op.cache];
    const int size = shape.key_size;
    workspace.scratch.prepare(size * sizeof(float) + shape.key_bytes() + shape.value_bytes(), workspace.batch.threads);
    workspace.for_each_row(divide_up(n_blocks, state_strip), size * state_strip, [&](int strip, int thread) {
        float* const key = workspace.scratch.of<float>(thread);
        auto* const stored = reinterpret_cast<std::byte*>(key + size);
        for (int column = 0; column < state_strip; ++column) {
            const int slot = std::min(strip * state_strip + column + 1, n_blocks) * op.size - 1;
            workspace.pages.read_rows(workspace.pages.page(run, shape.pool(), slot),
                                      workspace.pages.heads(op.cache).front(), slot % page_slots, stored);
            info(shape.key_type).decode(stored, key, size);
            for (size_t i = 0; i < static_cast<size_t>(size); ++i) {
                keys[(static_cast<size_t>(strip) * size + i) * state_strip + column] = key[i];
            }
        }
    });
}

// Scores are never negative, so their bits order them, and a NaN cannot upset the search. `spare` is as long as they.
void choose_best(std::span<const float> scores, uint32_t* spare, std::span<float> chosen) {
    const auto rank = [](float score) { return std::bit_cast<uint32_t>(score); };
    uint32_t* const end = std::ranges::transform(scores, spare, rank).out;
    uint32_t* const lowest = end - chosen.size();
    std::nth_element(spare, lowest, end);
    auto n_equal = std::count(lowest, end, *lowest);

    float* next = chosen.data();
    for (size_t block = 0; block < scores.size(); ++block) {
        const uint32_t own = rank(scores[block]);
        if (own > *lowest || (own == *lowest && n_equal-- > 0)) *next++ = static_cast<float>(block);
    }
}

} // namespace

void BlockChooser::run(const op::ChooseBlocks& op, const Workspace& workspace) {
    const int key_size = workspace.memory.caches[op.cache].key_size;
    const ValueRows queries = workspace.rows(op.queries), out = workspace.rows(op.out);
    for (const Run& run : workspace.batch.runs) {
        const int most_blocks = (run.first_slot + run.n_rows) / op.size;
        const size_t padded = std::bit_ceil<size_t>(round_up(most_blocks, state_strip));
        if (most_blocks > op.out.width) {
            keys_.grow_to(padded * key_size * sizeof(float), "the keys of blocks");
            gather_keys(op, workspace, run, most_blocks, keys_.as<float>());
        }

        workspace.scratch.prepare(2 * padded * sizeof(float), workspace.batch.threads);
        workspace.for_each_row(run.n_rows, std::max(most_blocks, op.out.width), [&](int i, int thread) {
            const int t = run.first_row + i, n_blocks = (run.first_slot + i + 1) / op.size;
            if (n_blocks <= op.out.width) return std::iota(out[t], out[t] + op.out.width, 0.0f);
            float* const scores = workspace.scratch.of<float>(thread);
            workspace.kernels.recurrent->score_blocks(keys_.as<float>(), key_size, n_blocks, queries[t],
                                                      op.queries.width / key_size, scores);
            choose_best({scores, scores + n_blocks}, workspace.scratch.of<uint32_t>(thread) + padded,
                        {out[t], out[t] + op.out.width});
        });
    }
}

void run(const op::NgramLookup& op, const Workspace& workspace) {
    const MicroBatch& batch = workspace.batch;
    const Matrix& table = workspace.weights.matrix(op.table);
    const ValueRows out = workspace.rows(op.out);
    const int n_heads = static_cast<int>(op.heads.size());
    workspace.scratch.prepare(table.row_bytes, batch.threads);
    for (const Run& run : batch.runs) {
        float* const earlier = workspace.pages.state(run, op.state);
        const auto token = [&](int i) {
            if (i >= 0) return batch.tokens ? batch.tokens[run.first_row + i] : op.placeholder;
            // A restored state may hold anything.
            const float stored = earlier[-1 - i];
            return stored >= 1 && stored <= 0x1p24f ? static_cast<int32_t>(stored) - 1 : op.boundary;
        };
        // The rows are scattered over a mapped file, so every one is worth a task: it may wait for the disk.
        batch.threads.for_each(run.n_rows * n_heads, [&](int task, int thread) {
            const int i = task / n_heads;
            const op::NgramLookup::Head& head = op.heads[task % n_heads];
            uint64_t hash = token(i) * op.multipliers[0];
            bool ended = false;
            for (int age = 1; age < head.n_tokens; ++age) {
                ended = ended || token(i - age) == op.boundary;
                hash ^= (ended ? op.boundary : token(i - age)) * op.multipliers[age];
            }
            table.decode_row(head.first_row + static_cast<int>(hash % head.n_rows), workspace.scratch.of(thread),
                             out[run.first_row + i] + task % n_heads * op.table->columns);
        });
        for (int age = static_cast<int>(op.multipliers.size()) - 1; age >= 0; --age) {
            earlier[age] = static_cast<float>(token(run.n_rows - 1 - age) + 1);
        }
    }
}

void run(const op::Affinity& op, const Workspace& workspace) {
    const ValueRows queries = workspace.rows(op.queries), keys = workspace.rows(op.keys), out = workspace.rows(op.out);
    const int size = op.keys.width / op.out.width;
    workspace.for_each_row(out.count, op.keys.width, [&](int t, int) {
        for (int group = 0; group < op.out.width; ++group) {
            const float* const key = keys[t] + group * size;
            const float x = std::inner_product(key, key + size, queries[t] + group * size, 0.0f) /
                            std::sqrt(static_cast<float>(size));
            out[t][group] = x == 0 ? 0 : std::copysign(std::sqrt(std::max(std::fabs(x), 1e-6f)), x);
        }
    });
}

} // namespace llama::cpu
