#include "backends/cpu/attention.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace llama::cpu {
namespace {

// Queries that take turns on a segment while it is in the cache.
constexpr int block_queries = 8 * max_tile_queries;

} // namespace

void AttentionRunner::run(const op::RopeStore& op, const Workspace& workspace) {
    const KvShape shape = graph_.memory.at(op.layer);
    const std::vector<HostPages::Head>& heads = pages_.heads(op.layer);
    const ValueRows queries = workspace.rows(op.queries), keys = workspace.rows(op.keys), out = workspace.rows(op.out);
    const ValueRows values = workspace.rows(op.new_values), angles = workspace.rows(op.angles);
    const int lanes = kernels_.lanes, group_width = op.queries.width / shape.n_heads;

    // Blocks end with their pages, so that no two threads write to one cache line.
    blocks_.clear();
    for (const Run& run : workspace.batch.runs) {
        for (int begin = 0, end; begin < run.n_rows; begin = end) {
            end = std::min(run.n_rows, begin + page_slots - (run.first_slot + begin) % page_slots);
            for (int head = 0; head < shape.n_heads; ++head) blocks_.push_back({&run, head, begin, end});
        }
    }

    workspace.scratch.prepare(shape.key_size * (sizeof(float) + sizeof(uint16_t)), workspace.batch.threads);
    const int block_floats = (group_width + 2 * shape.key_size) * (blocks_[0].end - blocks_[0].begin);
    workspace.for_each_row(static_cast<int>(blocks_.size()), block_floats, [&](int index, int thread) {
        const Block& block = blocks_[index];
        float* const key = workspace.scratch.of<float>(thread);
        auto* const key_halves = reinterpret_cast<uint16_t*>(key + shape.key_size);
        for (int i = block.begin; i < block.end; ++i) {
            const int row = block.run->first_row + i, slot = (block.run->first_slot + i) % page_slots;
            uint16_t* const page = pages_.page(block.run->pages[(block.run->first_slot + i) / page_slots]);
            const auto rotate = [&](const float* head, float* to) {
                kernels_.rotate(head, shape.key_size, angles[row], op.angles.width / 2, op.pairs == RopePairs::adjacent,
                                to);
            };

            for (int at = block.head * group_width; at < (block.head + 1) * group_width; at += shape.key_size) {
                rotate(queries[row] + at, out[row] + at);
            }
            rotate(keys[row] + block.head * shape.key_size, key);
            kernels_.to_halves(key, shape.key_size, key_halves);
            uint16_t* const column =
                page + heads[block.head].keys + slot / lanes * lanes * shape.key_size + slot % lanes;
            for (int d = 0; d < shape.key_size; ++d) column[d * lanes] = key_halves[d];

            kernels_.to_halves(values[row] + block.head * shape.value_size, shape.value_size,
                               page + heads[block.head].values + slot * round_up(shape.value_size, lanes));
        }
    });
}

// One attention op on one micro-batch.
struct AttentionRunner::Pass {
    const Kernels& kernels;
    const HostPages& pages;
    const std::vector<HostPages::Head>& heads;
    const KvShape shape;
    const float scale;
    const ValueRows queries, out;
    const int group; // query heads for each key head
    const int padded_size = round_up(shape.value_size, kernels.lanes);
    const size_t partial_size = padded_size + sizeof(PartialTail) / sizeof(float);

    int visible(const Block& block, int query) const { return block.run->first_slot + query / group + 1; }
    int n_segments(const Block& block) const { return divide_up(visible(block, block.end - 1), segment_slots); }

    // The first of the block's queries to see any of the segment.
    int first_query(const Block& block, int segment) const {
        return static_cast<int>(
            std::max<int64_t>(block.begin, int64_t{segment * segment_slots - block.run->first_slot} * group));
    }

    float* head_of(const ValueRows& rows, const Block& block, int query, int size) const {
        return rows[block.run->first_row + query / group] + (block.head * group + query % group) * size;
    }

    // `partials` has a place for each of the block's queries.
    void attend(const Block& block, int index, float* partials) const {
        Segment segment{shape.key_size, padded_size, scale, {}, {}};
        const std::span<const PageId> ids = block.run->pages.subspan(index * segment_pages);
        for (int p = 0; p < segment_pages && p < std::ssize(ids); ++p) {
            segment.keys[p] = pages.page(ids[p]) + heads[block.head].keys;
            segment.values[p] = pages.page(ids[p]) + heads[block.head].values;
        }
        for (int first = first_query(block, index); first < block.end; first += max_tile_queries) {
            const int count = std::min(max_tile_queries, block.end - first);
            const float* tile[max_tile_queries];
            int seen[max_tile_queries];
            for (int q = 0; q < count; ++q) {
                tile[q] = head_of(queries, block, first + q, shape.key_size);
                seen[q] = std::min(visible(block, first + q) - index * segment_slots, segment_slots);
            }
            kernels.attend[count](segment, tile, seen, partials + (first - block.begin) * partial_size);
        }
    }

    // Merges partials_of(segment) in order into those of segment 0, and writes the results.
    void conclude(const Block& block, auto partials_of) const {
        float* const merged = partials_of(0);
        for (int segment = 1; segment < n_segments(block); ++segment) {
            const float* const partials = partials_of(segment);
            for (int q = first_query(block, segment); q < block.end; ++q) {
                const size_t at = (q - block.begin) * partial_size;
                kernels.merge_partial(merged + at, partials + at, padded_size);
            }
        }
        for (int q = block.begin; q < block.end; ++q) {
            const float* const partial = merged + (q - block.begin) * partial_size;
            PartialTail tail;
            std::memcpy(&tail, partial + padded_size, sizeof tail);
            std::transform(partial, partial + shape.value_size, head_of(out, block, q, shape.value_size),
                           [inverse = 1 / tail.total_weight](float value) { return value * inverse; });
        }
    }
};

void AttentionRunner::run(const op::Attention& op, const Workspace& workspace) {
    const KvShape shape = graph_.memory.at(op.layer);
    const Pass pass{kernels_,
                    pages_,
                    pages_.heads(op.layer),
                    shape,
                    op.scale,
                    workspace.rows(op.queries),
                    workspace.rows(op.out),
                    op.queries.width / shape.key_size / shape.n_heads};
    ThreadPool& threads = workspace.batch.threads;

    blocks_.clear();
    int64_t n_tasks = 0;
    int most_queries = 0;
    for (const Run& run : workspace.batch.runs) {
        const int n_queries = run.n_rows * pass.group;
        most_queries = std::max(most_queries, std::min(n_queries, block_queries));
        for (int head = 0; head < shape.n_heads; ++head) {
            for (int begin = 0; begin < n_queries; begin += block_queries) {
                blocks_.push_back(
                    {&run, head, begin, std::min(begin + block_queries, n_queries), static_cast<int>(n_tasks)});
                n_tasks += pass.n_segments(blocks_.back());
            }
        }
    }
    const int n_blocks = static_cast<int>(blocks_.size());
    const size_t block_floats = most_queries * pass.partial_size;

    if (n_blocks >= 8 * threads.size() || n_tasks == n_blocks || threads.size() == 1) {
        workspace.scratch.prepare(2 * block_floats * sizeof(float), threads);
        threads.for_each(n_blocks, [&](int task, int thread) {
            pass.conclude(blocks_[task], [&](int segment) {
                float* const partials = workspace.scratch.of<float>(thread) + (segment == 0 ? 0 : block_floats);
                pass.attend(blocks_[task], segment, partials);
                return partials;
            });
        });
        return;
    }

    // Too few blocks to keep the threads evenly busy, as when one token follows a long prompt: they share the segments.
    partials_.grow_to(std::bit_ceil(n_tasks * block_floats * sizeof(float)), "attention");
    const auto partials_at = [&](int task) { return partials_.as<float>() + task * block_floats; };
    threads.for_each(static_cast<int>(n_tasks), [&](int task, int) {
        const Block& block = *std::prev(std::ranges::upper_bound(blocks_, task, {}, &Block::first_task));
        pass.attend(block, task - block.first_task, partials_at(task));
    });
    workspace.for_each_row(n_blocks, static_cast<int>(block_floats) * pass.n_segments(blocks_[0]), [&](int index, int) {
        pass.conclude(blocks_[index], [&](int segment) { return partials_at(blocks_[index].first_task + segment); });
    });
}

} // namespace llama::cpu
