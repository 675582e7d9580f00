#include <algorithm>
#include <cmath>

#include "backends/reference/pass.h"
#include "graph/kv_rows.h"

namespace llama::reference {
namespace {

void rotate(float* head, const float* angles, int n_pairs, RopePairs pairs) {
    for (int i = 0; i < n_pairs; ++i) {
        float& x = head[pairs == RopePairs::adjacent ? 2 * i : i];
        float& y = head[pairs == RopePairs::adjacent ? 2 * i + 1 : i + n_pairs];
        const float cos = angles[i], sin = angles[n_pairs + i];
        std::tie(x, y) = std::pair(x * cos - y * sin, x * sin + y * cos);
    }
}

// One head of one sequence's cache.
struct CachedHead {
    const Pass& pass;
    const Run& run;
    int cache;
    int index;
    const KvShape& shape = pass.graph.memory.caches[cache];
    const HostPages::Head& blocks = pass.pages.heads(cache)[index];

    void store(int slot, const float* key, const float* value) const {
        std::vector<std::byte> rows(shape.key_bytes() + shape.value_bytes());
        encode_kv_row(shape.key_type, key, shape.key_size, rows.data());
        encode_kv_row(shape.value_type, value, shape.value_size, rows.data() + shape.key_bytes());
        pass.pages.write_rows(page(slot), blocks, slot % page_slots, rows.data());
    }

    // The key, followed by the value.
    std::vector<float> load(int slot) const {
        std::vector<std::byte> rows(shape.key_bytes() + shape.value_bytes());
        pass.pages.read_rows(page(slot), blocks, slot % page_slots, rows.data());
        std::vector<float> both(shape.key_size + shape.value_size);
        info(shape.key_type).decode(rows.data(), both.data(), shape.key_size);
        info(shape.value_type).decode(rows.data() + shape.key_bytes(), &both[shape.key_size], shape.value_size);
        return both;
    }

    uint16_t* page(int slot) const { return pass.pages.page(run, shape.pool(), slot); }
};

double bias_of(const op::Attention::DistanceBias& bias, int head, int distance) {
    std::vector<float> heads(bias.table->columns);
    bias.table->decode_row(bias.buckets[bias.reach() + std::clamp(distance, -bias.reach(), bias.reach())],
                           heads.data());
    return heads[head];
}

bool is_hidden(const op::Attention::Sparsity& sparsity, const float* chosen, int slot, int n_slots) {
    const int block = slot / sparsity.size, n_blocks = n_slots / sparsity.size, n_chosen = sparsity.chosen.width;
    return chosen && n_blocks > n_chosen && block < n_blocks && std::count(chosen, chosen + n_chosen, block) == 0;
}

void attend(const op::Attention& op, const Pass& pass, const Run& run, int i, int h) {
    const KvShape& shape = pass.graph.memory.caches[op.cache];
    const CachedHead head{pass, run, op.cache, h / (op.queries.width / shape.key_size / shape.n_heads)};
    const float* query = pass.rows(op.queries)[run.first_row + i] + h * shape.key_size;
    const auto [begin, end] = run.visible(shape, i);

    std::vector<std::vector<float>> slots;
    std::vector<double> scores, mixed(shape.value_size);
    for (int slot = begin; slot < end; ++slot) {
        double score = 0;
        const std::vector<float>& key = slots.emplace_back(head.load(slot));
        for (int d = 0; d < shape.key_size; ++d) score += double{op.scale} * query[d] * key[d];
        if (op.cap > 0) score = op.cap * std::tanh(score / op.cap);
        if (is_hidden(op.sparsity, pass.rows(op.sparsity.chosen)[run.first_row + i], slot, end)) score = -INFINITY;
        scores.push_back(op.bias.table ? score + bias_of(op.bias, h, slot - (run.first_slot + i)) : score);
    }
    if (op.sinks) scores.push_back(op.sinks->decoded()[h]);
    softmax(scores);
    for (int slot = begin; slot < end; ++slot) {
        const float* value = &slots[slot - begin][shape.key_size];
        for (int d = 0; d < shape.value_size; ++d) mixed[d] += scores[slot - begin] * value[d];
    }
    std::ranges::copy(mixed, pass.rows(op.out)[run.first_row + i] + h * shape.value_size);
}

} // namespace

void run(const op::RopeAngles& op, const Pass& pass) {
    const ValueRows out = pass.rows(op.out);
    const size_t n_pairs = op.frequencies.size();
    for (int t = 0; t < out.count; ++t) {
        for (size_t i = 0; i < n_pairs; ++i) {
            // In float, as the models were trained.
            const auto position = static_cast<float>(pass.batch.position(t, op.axes.empty() ? 0 : op.axes[i]));
            out[t][i] = op.magnitude * std::cos(position * op.frequencies[i]);
            out[t][n_pairs + i] = op.magnitude * std::sin(position * op.frequencies[i]);
        }
    }
}

void run(const op::RopeStore& op, const Pass& pass) {
    const KvShape& shape = pass.graph.memory.caches[op.cache];
    for (const Run& run : pass.batch.runs) {
        for (int i = 0; i < run.n_rows; ++i) {
            const int t = run.first_row + i, slot = run.first_slot + i;
            const auto rotated = [&](Value value) {
                std::vector<float> heads(pass.rows(value)[t], pass.rows(value)[t] + value.width);
                for (int start = 0; op.angles && start < value.width; start += shape.key_size) {
                    rotate(&heads[start], pass.rows(op.angles)[t], op.angles.width / 2, op.pairs);
                }
                return heads;
            };
            const std::vector<float> queries = rotated(op.queries), keys = rotated(op.keys);
            const double growth = 1 + op.sharpening.rate * std::log1p(pass.batch.positions[t] / op.sharpening.period);
            for (int d = 0; d < op.out.width; ++d) pass.rows(op.out)[t][d] = static_cast<float>(growth * queries[d]);
            for (int h = 0; op.keys && h < shape.n_heads; ++h) {
                const CachedHead head{pass, run, op.cache, h};
                head.store(slot, &keys[h * shape.key_size], pass.rows(op.new_values)[t] + h * shape.value_size);
            }
        }
    }
}

void run(const op::Attention& op, const Pass& pass) {
    const int n_heads = op.queries.width / pass.graph.memory.caches[op.cache].key_size;
    for (const Run& run : pass.batch.runs) {
        for (int i = 0; i < run.n_rows; ++i) {
            for (int h = 0; h < n_heads; ++h) attend(op, pass, run, i, h);
        }
    }
}

} // namespace llama::reference
