// What a GPU keeps from one micro-batch to the next: pages, recordings, and whatever its memory held before.
#include "backends/gpu/launch.h"
#include "check.h"
#include "harness.h"
#include "memory/memory.h"
#include "model/blocks/recurrent.h"
#include "subjects.h"

using namespace llama;
using namespace llama::test;

namespace {

// A GPU whose new memory is full of NaNs, and that counts its waits.
class DirtyDriver final : public gpu::Driver {
public:
    explicit DirtyDriver(const Gpu& gpu) : gpu_(gpu) {}

    std::string_view name() const override { return gpu_.driver->name(); }
    std::span<const gpu::DeviceInfo> devices() const override { return {&gpu_.info(), 1}; }
    std::string remark() const override { return ""; }
    size_t free_bytes(int) override { return gpu_.free_bytes(); }
    std::shared_ptr<gpu::Device> open(int) override { return std::make_shared<Device>(*this); }

    int n_waits = 0;

private:
    struct Queue final : gpu::Queue {
        Queue(std::unique_ptr<gpu::Queue> queue, int& count) : real(std::move(queue)), n_waits(count) {}

        std::unique_ptr<gpu::Recording> record(std::span<const gpu::Launch> all) override { return real->record(all); }
        void submit(gpu::Recording& recording) override { real->submit(recording); }
        void wait() override { ++n_waits, real->wait(); }

        const std::unique_ptr<gpu::Queue> real;
        int& n_waits;
    };

    struct Device final : gpu::Device {
        explicit Device(DirtyDriver& owner) : driver(owner), real(owner.gpu_.driver->open(owner.gpu_.index)) {}

        gpu::Traits traits() const override { return real->traits(); }
        std::unique_ptr<gpu::Queue> make_queue() override {
            return std::make_unique<Queue>(real->make_queue(), driver.n_waits);
        }

        std::unique_ptr<gpu::Memory> allocate(size_t bytes, gpu::Place place) override {
            bytes = round_up<size_t>(bytes, 16);
            auto dirt = real->allocate(bytes, gpu::Place::host);
            std::memset(dirt->host, 0xff, bytes);
            if (place == gpu::Place::host) return dirt;
            auto memory = real->allocate(bytes, place);
            const auto queue = real->make_queue();
            const auto recording = queue->record(std::array{gpu::make_copy(dirt->address, memory->address, bytes)});
            queue->submit(*recording);
            queue->wait();
            return memory;
        }

        DirtyDriver& driver;
        const std::shared_ptr<gpu::Device> real;
    };

    const Gpu& gpu_;
};

// Attention to all tokens and to a window, and two kinds of state, all on columns of the input.
Graph graph_of_every_pool(Random& random, int size, Type kv_type) {
    Graph graph;
    const Value in = graph.add(op::Input{.out = {}}, 8 * size);
    std::vector<Value> outs;
    for (const int reach : {0, 70}) {
        const int cache = graph.memory.add_cache({2, size, size, reach, false, kv_type, kv_type});
        graph.ops.push_back(op::RopeStore{
            .keys = in.columns(6 * size, 2 * size), .new_values = in.columns(size, 2 * size), .cache = cache});
        outs.push_back(graph.add(op::Attention{in.columns(0, 6 * size), 0.2f, cache}, 6 * size));
    }
    outs.push_back(add_convolution(graph, {.in = in.columns(3, 21), .taps = random.weight(Type::f32, 4, 21)}));
    const ScanHeads heads{in.columns(0, 10), in.columns(10, 10), in.columns(20, 40), 2};
    outs.push_back(add_scan(graph, op::Wkv6{heads, in.columns(5, 10), random.weight(Type::f32, 10)}));

    op::Arrange all{{}, 1};
    for (const Value out : outs) all.pieces.push_back({out, 0, out.width, 0});
    graph.result = graph.add_arrangement(all);
    graph.narrow_to_outputs();
    return graph;
}

// Several sequences that grow side by side, so that their pages interleave.
class Sequences {
public:
    static constexpr int count = 5, longest_run = 90;

    Sequences(const Backend& backend, const Graph& graph)
        : graph_(graph), residence_(backend.load(graph, {})), pages_(residence_->make_pages(graph.memory)),
          executor_(residence_->compile(graph, *pages_, count * longest_run)), memory(*pages_, graph, {count, 0}) {}

    // The same seed gives the same batch: a run for each of some sequences, and results for some rows.
    std::vector<float> step(unsigned seed, int longest) {
        Random random(seed);
        std::vector<Run> runs;
        std::vector<int> ids, outputs;
        std::vector<int32_t> positions;
        for (int seq = 0; seq < count; ++seq) {
            if (seq != static_cast<int>(seed % count) && random.between(0, 3) == 0) continue;
            const int n_rows = random.between(0, 2) == 0 ? 1 : random.between(1, longest), first = memory[seq].length();
            runs.push_back({static_cast<int>(positions.size()), n_rows, first});
            runs.back().lookahead = static_cast<Lookahead>(std::max(random.between(-2, 2), 0));
            ids.push_back(seq);
            memory.reserve(seq, runs.back());
            for (int i = 0; i < n_rows; ++i) {
                if (i + 1 == n_rows || random.between(0, 3) == 0) outputs.push_back(positions.size());
                positions.push_back(first + i);
            }
        }
        for (size_t i = 0; i < runs.size(); ++i) memory.show_pages(ids[i], runs[i]);

        std::vector<float> vectors(positions.size() * graph_.widths[0]), result(outputs.size() * graph_.result.width);
        std::ranges::generate(vectors, [&] { return random.real(); });
        executor_->run({positions, nullptr, vectors.data(), runs, outputs, result.data(), threads_, [] {}});
        for (size_t i = 0; i < runs.size(); ++i)
            memory.commit(ids[i], std::span(positions).subspan(runs[i].first_row, runs[i].n_rows));
        return result;
    }

private:
    const Graph& graph_;
    const std::unique_ptr<Residence> residence_;
    const std::unique_ptr<PageStore> pages_;
    const std::unique_ptr<Executor> executor_;
    ThreadPool threads_{1};

public:
    Memory memory;
};

} // namespace

TEST(ragged_batches_on_dirty_memory) {
    for (const Gpu* gpu : tested_gpus()) {
        DirtyDriver driver(*gpu);
        const auto dirty = gpu::make_backend(driver, 0, gpu->name, -1);
        const bool in_halves = driver.open(0)->traits().twins;
        for (const auto& [size, kv_type] : {std::pair{64, Type::f16}, {12, Type::f16}, {32, Type::q8_0}}) {
            Random random(size);
            const Graph graph = graph_of_every_pool(random, size, kv_type);
            Sequences expected(find_backend("reference"), graph), actual(*dirty, graph);
            for (unsigned step = 0; step < 45; ++step) {
                const int longest = std::array{Sequences::longest_run, 1, 1, 4}[step % 4];
                check_close(actual.step(step, longest), expected.step(step, longest), in_halves ? 2e-3f : 2e-4f,
                            concat(gpu->name, " with heads of ", size, " at step ", step));
                for (Memory* memory : {&expected.memory, &actual.memory}) {
                    if (step == 20) memory->copy(0, 0, (*memory)[0].length(), 1, 0);
                    if (step == 25) memory->remove(2, 10, 40);
                    if (step == 30) memory->replace(3, {});
                }
            }
        }
    }
}

TEST(a_gpu_gives_neighbouring_slots_with_one_wait_and_never_stale) {
    for (const Gpu* gpu : tested_gpus()) {
        DirtyDriver driver(*gpu);
        Graph graph;
        graph.memory.add_cache({1, 8, 8});
        const auto residence = gpu::make_backend(driver, 0, gpu->name, -1)->load(graph, {});
        const auto pages = residence->make_pages(graph.memory);
        const auto write = [&](PageId page, int slot, int value) {
            pages->write_slot(Pool::full, page, slot, std::vector(32, static_cast<std::byte>(value)).data());
        };
        const auto read = [&](PageId page, int slot) {
            std::array<std::byte, 32> bytes;
            pages->read_slot(Pool::full, page, slot, bytes.data());
            return static_cast<int>(bytes.back());
        };
        for (const PageId page : {0, 1}) {
            pages->add_page(Pool::full);
            for (int slot = 0; slot < page_slots; ++slot) write(page, slot, page * page_slots + slot);
        }

        // As a shift does.
        for (int slot = 0; slot < page_slots; ++slot) write(0, slot, read(0, slot) + 1);
        CHECK(driver.n_waits == 2, driver.n_waits);
        CHECK(read(0, 7) == 8);
        pages->copy_page(Pool::full, 1, 0);
        CHECK(read(0, 7) == page_slots + 7);
        pages->zero_page(Pool::full, 0);
        CHECK(read(0, 8) == 0 && read(1, 8) == page_slots + 8);
    }
}
