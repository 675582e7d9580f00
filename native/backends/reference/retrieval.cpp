#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/reference/pass.h"

namespace llama::reference {

void run(const op::NgramLookup& op, const Pass& pass) {
    for (const Run& run : pass.batch.runs) {
        float* const earlier = pass.pages.state(run, op.state);
        for (int t = run.first_row; t < run.first_row + run.n_rows; ++t) {
            std::vector<int32_t> tokens{pass.batch.tokens ? pass.batch.tokens[t] : op.placeholder};
            for (size_t age = 1; age < op.multipliers.size(); ++age) {
                const bool ended = earlier[age - 1] == 0 || (age > 1 && tokens.back() == op.boundary);
                tokens.push_back(ended ? op.boundary : static_cast<int32_t>(earlier[age - 1]) - 1);
            }
            float* out = pass.rows(op.out)[t];
            for (const op::NgramLookup::Head& head : op.heads) {
                uint64_t hash = 0;
                for (int age = 0; age < head.n_tokens; ++age) hash ^= tokens[age] * op.multipliers[age];
                op.table->decode_row(head.first_row + hash % head.n_rows, out);
                out += op.table->columns;
            }
            std::ranges::transform(tokens, earlier, [](int32_t token) { return static_cast<float>(token + 1); });
        }
    }
}

void run(const op::Affinity& op, const Pass& pass) {
    const ValueRows queries = pass.rows(op.queries), keys = pass.rows(op.keys), out = pass.rows(op.out);
    const int size = op.keys.width / op.out.width;
    for (int t = 0; t < out.count; ++t) {
        for (int group = 0; group < op.out.width; ++group) {
            double x = 0;
            for (int i = group * size; i < (group + 1) * size; ++i) x += queries[t][i] * keys[t][i] / std::sqrt(size);
            out[t][group] = static_cast<float>(((x > 0) - (x < 0)) * std::sqrt(std::max(std::fabs(x), 1e-6)));
        }
    }
}

void run(const op::ChooseBlocks& op, const Pass& pass) {
    const KvShape& shape = pass.graph.memory.caches[op.cache];
    std::vector<std::byte> stored(shape.key_bytes() + shape.value_bytes());
    std::vector<float> key(shape.key_size);
    const auto score = [&](const Run& run, int t, int slot) {
        pass.pages.read_rows(pass.pages.page(run, shape.pool(), slot), pass.pages.heads(op.cache).front(),
                             slot % page_slots, stored.data());
        info(shape.key_type).decode(stored.data(), key.data(), key.size());
        double sum = 0;
        for (int first = 0; first < op.queries.width; first += shape.key_size) {
            sum += std::max(0.0, std::inner_product(key.begin(), key.end(), pass.rows(op.queries)[t] + first, 0.0));
        }
        return sum;
    };

    for (const Run& run : pass.batch.runs) {
        for (int i = 0; i < run.n_rows; ++i) {
            std::vector<double> scores;
            for (int last = op.size - 1; last <= run.first_slot + i; last += op.size) {
                scores.push_back(score(run, run.first_row + i, last));
            }
            std::vector<int> blocks(std::max<size_t>(scores.size(), op.out.width));
            std::iota(blocks.begin(), blocks.end(), 0);
            scores.resize(blocks.size());
            std::ranges::stable_sort(blocks, std::greater(), [&](int block) { return scores[block]; });
            blocks.resize(op.out.width);
            std::ranges::sort(blocks);
            std::ranges::copy(blocks, pass.rows(op.out)[run.first_row + i]);
        }
    }
}

} // namespace llama::reference
