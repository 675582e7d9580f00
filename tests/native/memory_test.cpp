// Memory against plain lists of tokens, while its store keeps running out of pages.
#include <cstring>
#include <random>

#include "check.h"
#include "memory/saved_sequences.h"

using namespace llama;

namespace {

constexpr int window = 50, n_sequences = 3;

// A slot, or the start of a state, is one number. Every third new page fails while `failing`.
class FakeStore final : public PageStore {
public:
    ByPool<std::vector<std::array<uint64_t, page_slots>>> pages;
    bool failing = false;
    bool fails_to_copy = false;
    int n_writes_left = -1; // before one fails, as a GPU's may

    void add_page(Pool pool) override {
        if (failing && ++n_added_ % 3 == 0) fail(Status::out_of_memory, "no page");
        pages[pool].emplace_back().fill(~uint64_t{0});
    }
    void copy_page(Pool pool, PageId from, PageId to) override {
        if (fails_to_copy) fail(Status::backend, "no device");
        pages[pool].at(to) = pages[pool].at(from);
    }
    void zero_page(Pool pool, PageId page) override { pages[pool].at(page) = {}; }
    void release_pages() override { pages = {}; }
    void read_slot(Pool pool, PageId page, int slot, std::byte* out) const override {
        std::memcpy(out, &pages[pool].at(page).at(slot), sizeof(uint64_t));
    }
    void write_slot(Pool pool, PageId page, int slot, const std::byte* in) override {
        if (n_writes_left >= 0 && n_writes_left-- == 0) fail(Status::backend, "no device");
        std::memcpy(&pages[pool].at(page).at(slot), in, sizeof(uint64_t));
    }
    uint64_t& at(Pool pool, std::span<const PageId> ids, int slot) {
        return pages[pool].at(std::vector(ids.begin(), ids.end()).at(slot / page_slots))[slot % page_slots];
    }

private:
    int n_added_ = 0;
};

struct Token {
    uint64_t id;
    uint64_t state_after;
};

Graph graph_with(bool recurrent, bool turns_keys) {
    Graph graph;
    graph.memory.add_cache({1, 2, 2});
    graph.memory.add_cache({1, 2, 2, window});
    graph.memory.state_floats = recurrent ? 2 : 0;
    if (!turns_keys) return graph;
    const Value angles = graph.add(op::RopeAngles{{1.0f}}, 2);
    for (const int cache : {0, 1}) graph.ops.push_back(op::RopeStore{.keys = angles, .angles = angles, .cache = cache});
    return graph;
}

struct Trial {
    const bool recurrent;
    std::mt19937_64 random;
    const bool turns_keys = false;
    const Graph graph = graph_with(recurrent, turns_keys);
    FakeStore store = {};
    Memory memory{store, graph, {n_sequences, 3}};
    std::array<std::vector<Token>, n_sequences> expected = {};

    int up_to(size_t highest) { return static_cast<int>(random() % (highest + 1)); }

    // As the runtime does, with one run in four failing half way.
    void decode(int seq, int count) {
        std::vector<Token> tokens = expected[seq];
        Run run{0, count, memory[seq].length()};
        try {
            memory.before_run(seq, count);
            memory.reserve(seq, run);
        } catch (const Error&) {
            memory.after_run(seq);
            throw;
        }
        memory.show_pages(seq, run);
        std::vector<int32_t> positions;
        for (int i = 0; i < count; ++i) {
            const uint64_t id = random();
            for (const Pool pool : {Pool::full, Pool::window}) store.at(pool, run.pages[pool], run.first_slot + i) = id;
            tokens.push_back({id, (tokens.empty() ? 0 : tokens.back().state_after) + id});
            if (recurrent) store.at(Pool::state, run.pages[Pool::state], 0) += id;
            positions.push_back(memory[seq].next_position() + i);
        }
        if (up_to(3) > 0) {
            memory.commit(seq, positions);
            expected[seq] = tokens;
        } else if (recurrent) {
            memory.fall_back(seq);
        }
        memory.after_run(seq);
        memory.after_prompt(seq);
    }

    void copy(int from, int begin, int end, int to) {
        const int n_kept = begin == 0 ? 0 : memory[to].slot_at(memory[from].cells[begin].position);
        memory.copy(from, begin, end, to, n_kept);
        expected[to].resize(n_kept);
        expected[to].insert(expected[to].end(), expected[from].begin() + begin, expected[from].begin() + end);
    }

    void reload() {
        std::vector<std::byte> bytes;
        ByteWriter out([&](std::span<const std::byte> more) { bytes.insert(bytes.end(), more.begin(), more.end()); });
        write_sequences(out, memory, std::array{0, 1, 2}, {});
        out.finish();
        const int64_t n_held = memory.n_held();
        ByteReader in(bytes);
        for (auto& [seq, sequence] : read_sequences(in, memory, {}, n_held)) memory.replace(seq, std::move(sequence));
        CHECK(memory.n_held() == n_held);
    }

    void step() {
        const int seq = up_to(n_sequences - 1), other = (seq + 1) % n_sequences, length = memory[seq].length();
        std::vector<Token>& tokens = expected[seq];
        const int end = up_to(1) ? length : up_to(length), begin = up_to(3) ? up_to(end) : 0;
        switch (up_to(9)) {
        case 0:
            memory.remove(seq, begin, end);
            tokens.erase(tokens.begin() + begin, tokens.begin() + end);
            return;
        case 1:
            tokens.resize(memory.reachable(seq, begin));
            return memory.remove(seq, static_cast<int>(tokens.size()), length);
        case 2: return begin < end ? copy(seq, begin, end, other) : void();
        case 3: return memory.shift(seq, begin, length, [](int32_t position) { return position + 5; });
        case 4: return memory.checkpoint(seq);
        case 5: return reload();
        default: return decode(seq, 1 + up_to(120));
        }
    }

    void verify(int seq) {
        const Sequence& sequence = memory[seq];
        const Recent& recent = sequence.recent;
        const std::vector<Token>& tokens = expected[seq];
        CHECK(sequence.length() == std::ssize(tokens) && sequence.checkpoints.size() <= 3);
        CHECK(recent.first_held <= std::max(sequence.length() - window + 1, recent.first_seen));
        for (int slot = 0; slot < sequence.length(); ++slot) {
            CHECK(store.at(Pool::full, sequence.full.ids(), slot) == tokens[slot].id, slot);
            CHECK(slot < recent.first_held || store.at(Pool::window, recent.window.ids(), slot) == tokens[slot].id,
                  slot);
        }
        if (recurrent && !tokens.empty())
            CHECK(store.at(Pool::state, recent.state.ids(), 0) == tokens.back().state_after);
    }

    // Every page must be free to take again.
    void verify_no_leak() {
        store.failing = false;
        memory.clear(false);
        for (const Pool pool : all_pools) {
            const size_t n_pages = store.pages[pool].size();
            for (size_t i = 0; i < n_pages; ++i) memory.pool(pool).take();
            CHECK(store.pages[pool].size() == n_pages);
        }
    }
};

} // namespace

TEST(memory_changes_wholly_or_not_at_all) {
    for (uint64_t seed = 0; seed < 200; ++seed) {
        Trial trial{seed % 2 == 1, std::mt19937_64(seed)};
        trial.store.failing = seed % 4 > 1;
        for (int i = 0; i < 80; ++i) {
            try {
                trial.step();
            } catch (const Error& error) {
                CHECK(error.status() == Status::out_of_memory || error.status() == Status::unsupported, error.what());
            }
            for (int seq = 0; seq < n_sequences; ++seq) trial.verify(seq);
        }
        trial.verify_no_leak();
    }
}

TEST(an_edit_that_a_device_breaks_off_leaves_only_sound_tokens) {
    for (uint64_t seed = 0; seed < 100; ++seed) {
        Trial trial{seed % 2 == 1, std::mt19937_64(seed), true};
        Memory& memory = trial.memory;
        while (memory[0].length() < 150) trial.decode(0, 1 + trial.up_to(60));
        const int length = memory[0].length(), begin = trial.up_to(length - 20);
        trial.store.n_writes_left = 1 + trial.up_to(length - begin - 5);
        try {
            seed % 4 > 1 ? memory.remove(0, begin, begin + 2)
                         : memory.shift(0, begin, length, [](int32_t position) { return position + 500; });
            CHECK(false, "it did not fail");
        } catch (const Error& error) {
            CHECK(error.status() == Status::backend, error.what());
        }
        CHECK(memory[0].length() <= begin && memory[0].next_position() == memory[0].length(), seed);
        trial.expected[0].resize(memory[0].length());
        trial.verify(0);
        trial.decode(0, 70);
        trial.verify(0);
        trial.verify_no_leak();
    }
}

TEST(a_copy_that_fails_loses_no_page) {
    FakeStore store;
    PagePool pool(store, Pool::full, sizeof(uint64_t));
    const PageId shared = pool.take();
    pool.share(shared);
    store.fails_to_copy = true;
    for (int i = 0; i < 3; ++i) {
        PageId page = shared;
        try {
            pool.make_private(page);
            CHECK(false, "it did not fail");
        } catch (const Error&) {
            CHECK(page == shared);
        }
    }
    CHECK(store.pages[Pool::full].size() == 2, store.pages[Pool::full].size());
}
