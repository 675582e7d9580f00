#include "backends/gpu/pages.h"

#include <cstring>
#include <limits>
#include <utility>

#include "backends/gpu/kernels/geometry.h"
#include "base/arithmetic.h"
#include "base/error.h"

namespace llama::gpu {
namespace {

static_assert(slots_in_page == page_slots);

constexpr size_t page_slab_bytes = size_t{32} << 20, slot_transfer_bytes = size_t{4} << 20;

uint code_bytes(uint type) { return type == Q8_0 ? 32 : 16; }

uint bytes_of(Stored stored) {
    return round_up(stored.type == F16 ? 2 * stored.size : stored.size / 32 * (code_bytes(stored.type) + 4),
                    cell_bytes);
}

} // namespace

PageLayout::PageLayout(const MemoryLayout& layout) {
    for (const KvShape& shape : layout.caches) {
        Cache& cache = caches.emplace_back();
        cache.keys = {static_cast<uint>(shape.key_type), static_cast<uint>(shape.key_size), 0};
        cache.values = {static_cast<uint>(shape.value_type), static_cast<uint>(shape.value_size), bytes_of(cache.keys)};
        cache.pool = static_cast<uint>(shape.pool());
        cache.offset = static_cast<uint>(slot_bytes[shape.pool()]);
        cache.head_bytes = bytes_of(cache.keys) + bytes_of(cache.values);
        cache.n_heads = shape.n_heads;
        cache.window = shape.window;
        cache.encoded = shape.encoded;
        slot_bytes[shape.pool()] += size_t{cache.n_heads} * cache.head_bytes;
    }
    for (size_t& bytes : slot_bytes) {
        // Slots that are a power of two apart would crowd into few of a cache's sets.
        if (bytes > 0 && bytes % 1024 == 0) bytes += 128;
        if (bytes > std::numeric_limits<uint>::max())
            fail(Status::unsupported, "a GPU cannot keep 4 GiB for each token");
    }
    for (Cache& cache : caches) cache.slot_bytes = static_cast<uint>(slot_bytes[static_cast<Pool>(cache.pool)]);
    slot_bytes[Pool::state] = layout.slot_bytes(Pool::state);
}

size_t PageLayout::page_bytes(Pool pool) const {
    return round_up(slot_bytes[pool] * (pool == Pool::state ? 1 : page_slots), alignment);
}

size_t PageLayout::next_pages(Pool pool, size_t n_pages) const {
    return std::max<size_t>(std::min(n_pages / 4, page_slab_bytes / std::max(page_bytes(pool), alignment)), 1);
}

DevicePages::DevicePages(Heap& heap, const MemoryLayout& layout)
    : heap_(heap), layout_(layout), transfer_(heap, std::min(slot_transfer_bytes, heap.traits().max_allocation)) {}

void DevicePages::add_page(Pool pool) {
    std::vector<Address>& pages = pages_[pool];
    if (n_added_[pool] == pages.size()) {
        const size_t bytes = layout_.page_bytes(pool);
        const size_t most = std::max<size_t>(heap_.traits().max_allocation / std::max(bytes, alignment), 1);
        const size_t count = std::min(layout_.next_pages(pool, pages.size()), most);
        const char* const purpose = pool == Pool::state ? "a recurrent state" : "the KV cache";
        const Address first = slabs_.emplace_back(heap_.allocate(count * bytes, Place::device, purpose)).address();
        for (size_t i = 0; i < count; ++i) pages.push_back(first + i * bytes);
    }
    ++n_added_[pool];
}

void DevicePages::copy_page(Pool pool, PageId from, PageId to) {
    read_ahead_[pool] = {};
    transfer_.copy(address(pool, from), address(pool, to), layout_.page_bytes(pool));
}

void DevicePages::zero_page(Pool pool, PageId page) {
    read_ahead_[pool] = {};
    transfer_.copy(0, address(pool, page), layout_.page_bytes(pool));
}

void DevicePages::release_pages() {
    transfer_.discard();
    slabs_.clear();
    pages_ = {};
    n_added_ = {};
    read_ahead_ = {};
}

void DevicePages::flush() {
    read_ahead_ = {};
    transfer_.flush();
}

void DevicePages::for_each_stretch(Pool pool, auto move) const {
    size_t common = 0;
    const auto next = [&](size_t offset, size_t count) { move(offset, std::exchange(common, common + count), count); };
    const auto row = [&](size_t head, Stored stored) {
        const size_t start = head + stored.offset, n_blocks = stored.size / 32, codes = code_bytes(stored.type);
        if (stored.type == F16) return next(start, 2 * stored.size);
        for (size_t block = 0; block < n_blocks; ++block) {
            next(start + n_blocks * codes + 4 * block, 2);
            next(start + block * codes, codes);
        }
    };
    if (pool == Pool::state) next(0, layout_.slot_bytes[pool]);
    for (const Cache& cache : layout_.caches) {
        for (uint head = 0; static_cast<Pool>(cache.pool) == pool && head < cache.n_heads; ++head) {
            for (const Stored stored : {cache.keys, cache.values}) row(cache.offset + head * cache.head_bytes, stored);
        }
    }
}

void DevicePages::read_slot(Pool pool, PageId page, int slot, std::byte* out) const {
    const Address at = address(pool, page, slot);
    ReadAhead& ahead = read_ahead_[pool];
    if (!ahead.find(at)) {
        const size_t bytes = layout_.slot_bytes[pool], n_left = pool == Pool::state ? 1 : page_slots - slot;
        std::vector<std::byte> slots = std::move(ahead.bytes);
        slots.resize(std::clamp<size_t>(transfer_.capacity() / bytes, 1, n_left) * bytes);
        transfer_.read(at, slots);
        ahead = {at, std::move(slots)};
    }
    const std::byte* const from = ahead.find(at);
    for_each_stretch(pool,
                     [&](size_t own, size_t common, size_t count) { std::memcpy(out + common, from + own, count); });
}

void DevicePages::write_slot(Pool pool, PageId page, int slot, const std::byte* in) {
    slot_.assign(layout_.slot_bytes[pool], std::byte{});
    for_each_stretch(pool,
                     [&](size_t own, size_t common, size_t count) { std::memcpy(&slot_[own], in + common, count); });
    const Address at = address(pool, page, slot);
    transfer_.write(at, slot_);
    if (std::byte* const copy = read_ahead_[pool].find(at)) std::ranges::copy(slot_, copy);
}

} // namespace llama::gpu
