#include "backends/host_pages.h"

#include <cstring>

#include "base/arithmetic.h"

namespace llama {
namespace {

constexpr size_t unit = sizeof(uint16_t);

} // namespace

HostPages::HostPages(const MemoryLayout& layout, int lanes) : lanes_(lanes) {
    for (const KvShape& shape : layout.caches) {
        const int key_units = static_cast<int>(shape.key_bytes() / unit),
                  value_units = static_cast<int>(shape.value_bytes() / unit);
        const int value_stride = shape.value_type == Type::f16 ? round_up(value_units, lanes) : value_units;
        heads_.emplace_back();
        for (int i = 0; i < shape.n_heads; ++i) {
            size_t& bytes = page_bytes_[shape.pool()];
            const Head head{bytes / unit, bytes / unit + size_t{page_slots} * key_units, key_units, value_units,
                            value_stride};
            bytes += unit * page_slots * (key_units + value_stride);
            heads_.back().push_back(head);
            pool_heads_[shape.pool()].push_back(head);
        }
    }
    page_bytes_[Pool::state] = layout.slot_bytes(Pool::state);
}

void HostPages::add_page(Pool pool) {
    pages_[pool].emplace_back(page_bytes_[pool], pool == Pool::state ? "a recurrent state" : "the KV cache");
}

void HostPages::copy_page(Pool pool, PageId from, PageId to) {
    std::memcpy(pages_[pool][to].data(), pages_[pool][from].data(), page_bytes_[pool]);
}

void HostPages::zero_page(Pool pool, PageId page) { std::memset(pages_[pool][page].data(), 0, page_bytes_[pool]); }

void HostPages::read_slot(Pool pool, PageId page, int slot, std::byte* out) const {
    if (pool == Pool::state) std::memcpy(out, pages_[pool][page].data(), page_bytes_[pool]);
    for (const Head& head : pool_heads_[pool]) {
        read_rows(pages_[pool][page].as<uint16_t>(), head, slot, out);
        out += unit * (head.key_units + head.value_units);
    }
}

void HostPages::write_slot(Pool pool, PageId page, int slot, const std::byte* in) {
    if (pool == Pool::state) std::memcpy(pages_[pool][page].data(), in, page_bytes_[pool]);
    for (const Head& head : pool_heads_[pool]) {
        write_rows(pages_[pool][page].as<uint16_t>(), head, slot, in);
        in += unit * (head.key_units + head.value_units);
    }
}

size_t HostPages::key_column(const Head& head, int slot) const {
    return head.keys + static_cast<size_t>(slot - slot % lanes_) * head.key_units + slot % lanes_;
}

void HostPages::read_rows(const uint16_t* page, const Head& head, int slot, std::byte* out) const {
    const uint16_t* const column = page + key_column(head, slot);
    for (int i = 0; i < head.key_units; ++i, out += unit) std::memcpy(out, column + i * lanes_, unit);
    std::memcpy(out, page + head.values + slot * head.value_stride, unit * head.value_units);
}

void HostPages::write_rows(uint16_t* page, const Head& head, int slot, const std::byte* in) const {
    uint16_t* const column = page + key_column(head, slot);
    for (int i = 0, n = head.key_units, step = lanes_; i < n; ++i, in += unit) std::memcpy(column + i * step, in, unit);
    std::memcpy(page + head.values + slot * head.value_stride, in, unit * head.value_units);
}

} // namespace llama
