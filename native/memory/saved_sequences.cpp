#include "memory/saved_sequences.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "base/error.h"

namespace llama {
namespace {

constexpr int max_count = 1 << 30;

// Slots within a page.
struct Stretch {
    int begin = page_slots, end = 0;
};

// Calls visit(index, stretch) for each page that holds any of slots [begin, end).
void for_each_page(int begin, int end, auto visit) {
    for (int slot = begin; slot < end; slot += page_slots - slot % page_slots) {
        const int index = slot / page_slots;
        visit(index, Stretch{slot % page_slots, std::min(end - index * page_slots, page_slots)});
    }
}

// Calls visit(pool, list, begin, end) for each of a sequence's lists of pages, in the order in which they are stored.
void for_each_list(auto& sequence, SequenceParts parts, auto visit) {
    const auto visit_recent = [&](auto& recent, int length) {
        visit(Pool::window, recent.window, recent.first_held, length);
        visit(Pool::state, recent.state, 0, std::min(length, 1));
    };
    if (parts.lasting) {
        visit(Pool::full, sequence.full, 0, sequence.length());
        visit(Pool::encoded, sequence.encoded, 0, sequence.n_encoded);
    }
    visit_recent(sequence.recent, sequence.length());
    if (!parts.checkpoints) return;
    for (auto& checkpoint : sequence.checkpoints) visit_recent(checkpoint.recent, checkpoint.length);
}

class SequenceWriter {
public:
    SequenceWriter(ByteWriter& out, const Memory& memory, SequenceParts parts)
        : out_(out), memory_(memory), parts_(parts) {}

    void write(std::span<const int> ids) {
        out_.put(static_cast<int32_t>(ids.size()));
        for (size_t i = 0; i < ids.size(); ++i) {
            write_cells(ids[i], ids.first(i));
            write_bounds(memory_[ids[i]]);
        }
        for_each_use(ids, [&](Pool pool, PageId id, Stretch used) {
            Stretch& stretch = pages_[pool][id].stretch;
            stretch = {std::min(stretch.begin, used.begin), std::max(stretch.end, used.end)};
        });
        for_each_use(ids, [&](Pool pool, PageId id, Stretch) { write_page(pool, id); });
    }

private:
    struct Page {
        Stretch stretch; // that any of its users holds. The rest is left over from earlier ones, and is not stored
        int number = -1;
    };

    void for_each_use(std::span<const int> ids, auto visit) const {
        for (const int seq : ids) {
            for_each_list(memory_[seq], parts_, [&](Pool pool, const PageList& list, int begin, int end) {
                if (!memory_.pool(pool)) return;
                for_each_page(begin, end, [&](int index, Stretch used) { visit(pool, list.ids()[index], used); });
            });
        }
    }

    void write_cells(int seq, std::span<const int> earlier) {
        const Sequence& sequence = memory_[seq];
        int32_t parent = -1, n_shared = 0;
        for (const int other : earlier) {
            if (const int count = sequence.n_shared(memory_[other]); count > n_shared) parent = other, n_shared = count;
        }
        for (const int32_t field : {seq, parent, n_shared, sequence.length()}) out_.put(field);
        for (const Cell& cell : std::span(sequence.cells).subspan(n_shared)) {
            out_.put(cell.position);
            if (parts_.lags) out_.put(cell.lag);
        }
    }

    void write_bounds(const Sequence& sequence) {
        const auto write_window = [&](const Recent& recent) {
            for (const int32_t field : {recent.first_held, recent.first_seen}) out_.put(field);
        };
        out_.put<int32_t>(parts_.lasting ? sequence.n_encoded : 0);
        write_window(sequence.recent);
        const size_t n_checkpoints = parts_.checkpoints ? sequence.checkpoints.size() : 0;
        out_.put(static_cast<int32_t>(n_checkpoints));
        for (const Snapshot& checkpoint : std::span(sequence.checkpoints).first(n_checkpoints)) {
            out_.put<int32_t>(checkpoint.length);
            out_.put(checkpoint.reason);
            write_window(checkpoint.recent);
        }
    }

    // Its number, and the first time its contents too.
    void write_page(Pool pool, PageId id) {
        Page& page = pages_[pool][id];
        if (page.number >= 0) return out_.put<int32_t>(page.number);
        page.number = n_written_[pool]++;
        for (const int32_t field : {page.number, page.stretch.begin, page.stretch.end}) out_.put(field);
        const PagePool& source = memory_.pool(pool);
        for (int slot = page.stretch.begin; slot < page.stretch.end; ++slot) {
            if (std::byte* const to = out_.room(source.slot_bytes())) source.read(id, slot, to);
        }
    }

    ByteWriter& out_;
    const Memory& memory_;
    const SequenceParts parts_;
    ByPool<std::unordered_map<PageId, Page>> pages_;
    ByPool<int> n_written_{};
};

// Whatever it is given, every slot that a query may look at ends up in a page, and written.
class SequenceReader {
public:
    SequenceReader(ByteReader& in, Memory& memory, SequenceParts parts) : in_(in), memory_(memory), parts_(parts) {}

    std::map<int, Sequence> read(int64_t room) {
        int64_t n_tokens = 0;
        const int count = in_.get_int("number of sequences", 0, max_count);
        if (count > memory_.n_sequences()) {
            fail(Status::invalid_argument, "the state has ", count, " sequences: n_seq_max is ", memory_.n_sequences());
        }
        for (int i = 0, seq = -1; i < count; ++i) {
            seq = in_.get_int("sequence id", seq + 1, max_count);
            Sequence sequence;
            n_tokens += read_cells(sequence);
            read_bounds(sequence);
            sequences_[seq] = std::move(sequence);
        }
        if (n_tokens > room) {
            fail(Status::context_full, "the state has ", n_tokens, " tokens, and the context has room for ", room);
        }
        for (auto& [seq, sequence] : sequences_) {
            for_each_list(sequence, parts_, [&](Pool pool, PageList& list, int begin, int end) {
                if (!memory_.pool(pool)) return;
                for_each_page(begin, end, [&](int index, Stretch used) {
                    list.adopt(memory_.pool(pool), index, read_page(pool, used));
                });
            });
        }
        return std::move(sequences_);
    }

private:
    struct Page {
        PageList owner;
        Stretch stretch;
    };

    // Returns how many it has of its own.
    int read_cells(Sequence& sequence) {
        const auto parent = sequences_.find(in_.get<int32_t>());
        const int n_shared = in_.get_int("shared length", 0, parent == sequences_.end() ? 0 : parent->second.length());
        const int length = in_.get_int("length", n_shared, max_count);
        if (n_shared > 0) sequence.cells.assign(parent->second.cells.begin(), parent->second.cells.begin() + n_shared);
        while (sequence.length() < length) {
            const int lowest = std::max(sequence.next_position() - 1, 0);
            const int32_t position = in_.get_int("position", lowest, std::numeric_limits<int32_t>::max() - 1);
            sequence.cells.push_back(
                {memory_.new_serial(), position, parts_.lags ? in_.get_int("lag", 0, Cell::max_lag) : 0});
        }
        return length - n_shared;
    }

    void read_bounds(Sequence& sequence) {
        const bool has_encoded = parts_.lasting && memory_.pool(Pool::encoded);
        sequence.n_encoded = in_.get_int("length of encoded input", 0, has_encoded ? max_count : 0);
        sequence.recent = read_window(sequence.length());
        const int most = parts_.checkpoints ? MemoryOptions::max_checkpoints : 0;
        for (int left = in_.get_int("number of checkpoints", 0, most), length = 0; left > 0; --left) {
            using enum Snapshot::Reason;
            length = in_.get_int("checkpoint", length + 1, sequence.length());
            const auto reason = in_.get<Snapshot::Reason>();
            in_.require(reason == automatic || reason == requested, "checkpoint");
            sequence.checkpoints.push_back({length, reason, read_window(length)});
        }
    }

    Recent read_window(int length) {
        Recent recent;
        recent.first_held = in_.get_int("window", 0, memory_.pool(Pool::window) ? length : 0);
        recent.first_seen = in_.get_int("window", 0, recent.first_held);
        in_.require(memory_.can_resume(recent, length, length), "window");
        return recent;
    }

    PageId read_page(Pool pool, Stretch used) {
        std::vector<Page>& pages = pages_[pool];
        const int number = in_.get_int("page", 0, static_cast<int>(pages.size()));
        if (number == std::ssize(pages)) {
            PagePool& target = memory_.pool(pool);
            Page& page = pages.emplace_back();
            page.stretch.begin = in_.get_int("page", 0, page_slots);
            page.stretch.end = in_.get_int("page", page.stretch.begin + 1, pool == Pool::state ? 1 : page_slots);
            page.owner.claim(target, 0, 1);
            for (int slot = page.stretch.begin; slot < page.stretch.end; ++slot) {
                page.owner.write(slot, in_.take(target.slot_bytes()).data());
            }
        }
        const Page& page = pages[number];
        in_.require(page.stretch.begin <= used.begin && used.end <= page.stretch.end, "page");
        return page.owner.ids().front();
    }

    ByteReader& in_;
    Memory& memory_;
    const SequenceParts parts_;
    std::map<int, Sequence> sequences_;
    ByPool<std::vector<Page>> pages_;
};

} // namespace

void write_sequences(ByteWriter& out, const Memory& memory, std::span<const int> ids, SequenceParts parts) {
    SequenceWriter(out, memory, parts).write(ids);
}

std::map<int, Sequence> read_sequences(ByteReader& in, Memory& memory, SequenceParts parts, int64_t room) {
    return SequenceReader(in, memory, parts).read(room);
}

} // namespace llama
