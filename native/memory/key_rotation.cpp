#include "memory/key_rotation.h"

#include <cmath>
#include <map>

#include "base/arithmetic.h"
#include "graph/kv_rows.h"

namespace llama {

KeyRotation::KeyRotation(const Graph& graph) {
    std::map<int, const op::RopeAngles*> angles; // by value
    std::map<int, const op::RopeStore*> stores;  // by cache
    for (const Op& op : graph.ops) {
        if (const auto* found = std::get_if<op::RopeAngles>(&op)) angles[found->out.id] = found;
        if (const auto* delay = std::get_if<op::Convolve>(&op); delay && angles.contains(delay->in.id)) {
            angles[delay->out.id] = angles[delay->in.id]; // An earlier token's, which move as far.
        }
        const auto* store = std::get_if<op::RopeStore>(&op);
        if (store && store->keys && store->angles) stores[store->cache] = store;
    }

    ByPool<size_t> offsets{};
    for (int i = 0; i < std::ssize(graph.memory.caches); ++i) {
        const KvShape& shape = graph.memory.caches[i];
        if (const auto store = stores.find(i); store != stores.end()) {
            const std::vector<float>& frequencies = angles.at(store->second->angles.id)->frequencies;
            const std::vector<float> room(frequencies.size());
            caches_[shape.pool()].push_back(
                {shape, offsets[shape.pool()], store->second->pairs, &frequencies, room, room});
            key_.resize(std::max<size_t>(key_.size(), shape.key_size));
        }
        offsets[shape.pool()] += shape.n_heads * (shape.key_bytes() + shape.value_bytes());
    }
}

void KeyRotation::turn(Pool pool, std::byte* slot, int32_t distance) noexcept {
    for (Cache& cache : caches_[pool]) {
        for (size_t i = 0; cache.distance != distance && i < cache.cosines.size(); ++i) {
            const double angle = static_cast<double>(distance) * (*cache.frequencies)[i];
            cache.cosines[i] = static_cast<float>(std::cos(angle));
            cache.sines[i] = static_cast<float>(std::sin(angle));
        }
        cache.distance = distance;
        const size_t head_bytes = cache.shape.key_bytes() + cache.shape.value_bytes();
        for (int head = 0; head < cache.shape.n_heads; ++head) turn(cache, slot + cache.offset + head * head_bytes);
    }
}

void KeyRotation::turn(const Cache& cache, std::byte* row) noexcept {
    const TypeInfo& format = info(cache.shape.key_type);
    const size_t n_pairs = cache.cosines.size();
    const size_t step = cache.pairs == RopePairs::adjacent ? 2 : 1, partner = step == 2 ? 1 : n_pairs;
    // Blocks beyond the turned dimensions are not rounded again.
    const int count = round_up(static_cast<int>(2 * n_pairs), static_cast<int>(format.block_size));
    format.decode(row, key_.data(), count);
    for (size_t i = 0; i < n_pairs; ++i) {
        const float x = key_[i * step], y = key_[i * step + partner];
        key_[i * step] = x * cache.cosines[i] - y * cache.sines[i];
        key_[i * step + partner] = x * cache.sines[i] + y * cache.cosines[i];
    }
    encode_kv_row(cache.shape.key_type, key_.data(), count, row);
}

} // namespace llama
