// GPUs that leave matrices on the host, held against the same GPU with all of them.
#ifndef _WIN32
#include <sys/wait.h>
#endif

#include <atomic>
#include <future>
#include <thread>

#include "backends/gpu/hosted/cache.h"
#include "backends/gpu/hosted/fetch_share.h"
#include "backends/gpu/launch.h"
#include "backends/placement/split_residence.h"
#include "sample.h"
#include "subjects.h"

using namespace llama;
using namespace llama::test::samples;

namespace {

constexpr float tolerance = 2e-2f;

// Every matrix of the layers but the routers, or only the experts.
gpu::Hosting hosting_of(const Graph& graph, bool only_experts = false) {
    gpu::Hosting hosting{.n_slots = 0, .longest_segment = 40, .shortest_segment = 8};
    for (const auto& [weight, use] : weights_of(graph)) {
        const bool is_bank = weight->name.find("_exps") != std::string::npos;
        const bool is_dense = weight->name.starts_with("blk.") && weight->name.find("gate_inp") == std::string::npos;
        if (use.multiplied && (is_bank || (is_dense && !only_experts))) hosting.matrices.insert(weight);
        if (is_bank) hosting.n_slots = 2;
    }
    return hosting;
}

std::unique_ptr<Backend> hosting_backend(gpu::Driver& driver, int index, gpu::Hosting hosting) {
    return gpu::make_hosting_backend(driver, index, "hosting", find_backend("cpu"), std::move(hosting));
}

struct Step {
    int n_rows;
    std::vector<int> outputs;
};

// Shared with the host, streamed in one piece and in several, and with and without outputs.
const std::vector<Step> steps{{3, {0, 2}}, {1, {0}}, {22, {4, 20, 21}}, {1, {0}}, {1, {0}}, {9, {}}, {5, {}}, {1, {0}}};

using Results = std::vector<std::vector<float>>;

Results run_steps(Session& session) {
    Results results;
    for (const Step& step : steps) results.push_back(floats(session.step(step.n_rows, step.outputs)));
    return results;
}

Results expected_of(const Graph& graph, const Gpu& gpu) {
    const auto residence = gpu.backend->load(graph, {});
    Session session(*residence, graph, 22);
    return run_steps(session);
}

void check_steps(Session& session, const Results& expected, const std::string& what) {
    const Results actual = run_steps(session);
    for (size_t i = 0; i < steps.size(); ++i) {
        if (!expected[i].empty()) test::check_close(actual[i], expected[i], tolerance, concat(what, ", step ", i));
    }
}

// A GPU on which one allocation, or one upload, fails. That upload first leaves noise where it was going. Its queues
// also refuse more recordings than its traits allow.
class FailingDriver final : public gpu::Driver {
public:
    explicit FailingDriver(const Gpu& gpu) : gpu_(gpu), real_(gpu.driver->open(gpu.index)) {}

    std::string_view name() const override { return gpu_.driver->name(); }
    std::span<const gpu::DeviceInfo> devices() const override { return {&gpu_.info(), 1}; }
    std::string remark() const override { return ""; }
    size_t free_bytes(int) override { return gpu_.free_bytes(); }
    std::shared_ptr<gpu::Device> open(int) override { return std::make_shared<Device>(*this); }

    std::atomic<int> allocations_left = -1, uploads_left = -1;
    size_t max_recordings = SIZE_MAX;

private:
    struct Recording final : gpu::Recording {
        std::unique_ptr<gpu::Recording> real;
        std::shared_ptr<int> tally;
    };

    struct Queue final : gpu::Queue {
        explicit Queue(FailingDriver& owner) : driver(owner), real(owner.real_->make_queue()) {}

        std::unique_ptr<gpu::Recording> record(std::span<const gpu::Launch> all) override {
            if (std::cmp_greater(tally.use_count(), driver.max_recordings)) fail(Status::backend, "too many objects");
            auto recording = std::make_unique<Recording>();
            recording->real = real->record(all), recording->tally = tally;
            return recording;
        }

        void submit(gpu::Recording& recording) override { real->submit(*static_cast<Recording&>(recording).real); }
        void wait() override { real->wait(); }

        bool submit_uploads(std::span<const gpu::Upload> uploads) override {
            if (driver.uploads_left-- != 0) return real->submit_uploads(uploads);
            const auto noise = driver.real_->allocate(uploads.front().bytes, gpu::Place::host);
            std::memset(noise->host, 0x55, uploads.front().bytes);
            const auto recording =
                real->record(std::array{gpu::make_copy(noise->address, uploads.front().to, uploads.front().bytes)});
            real->submit(*recording);
            real->wait();
            fail(Status::backend, "the link is down");
        }

        FailingDriver& driver;
        const std::unique_ptr<gpu::Queue> real;
        const std::shared_ptr<int> tally = std::make_shared<int>(); // shared with each recording
    };

    struct Device final : gpu::Device {
        explicit Device(FailingDriver& owner) : driver(owner) {}

        gpu::Traits traits() const override {
            gpu::Traits traits = driver.real_->traits();
            traits.max_recordings = driver.max_recordings;
            return traits;
        }

        std::unique_ptr<gpu::Queue> make_queue() override { return std::make_unique<Queue>(driver); }
        std::unique_ptr<gpu::Memory> allocate(size_t bytes, gpu::Place place) override {
            if (driver.allocations_left-- == 0) fail(Status::device_memory, "it is full");
            return driver.real_->allocate(bytes, place);
        }

        FailingDriver& driver;
    };

    const Gpu& gpu_;
    const std::shared_ptr<gpu::Device> real_;
};

bool fails_on_the_backend(const auto& body) {
    try {
        body();
    } catch (const Error& error) {
        if (!error.is_of_device()) throw;
        return true;
    }
    return false;
}

} // namespace

TEST(hosting_changes_no_result) {
    for (const Gpu* gpu : test::tested_gpus()) {
        const auto held_open = gpu->driver->open(gpu->index);
        for (const Sample::Kind kind : all_kinds) {
            const Sample sample(kind);
            const Results expected = expected_of(sample.whole, *gpu);
            const auto backend = hosting_backend(*gpu->driver, gpu->index, hosting_of(sample.whole));
            for (const LoadOptions::Copy copy : {LoadOptions::Copy::always, LoadOptions::Copy::never}) {
                const auto residence = backend->load(sample.whole, {.copy = copy});
                Session session(*residence, sample.whole);
                check_steps(session, expected, concat(gpu->name, ", kind ", static_cast<int>(kind)));
                CHECK(session.traffic.streamed_bytes > 0);
                CHECK((session.traffic.promoted_bytes > 0) == (kind == Sample::Kind::experts));
            }
        }
    }
}

TEST(the_share_of_fetches_settles_where_both_sides_end_together) {
    for (const auto& [link_seconds, best] : {std::pair{1e-4, 8}, {3e-4, 4}, {1.0, 0}}) {
        gpu::FetchShare share;
        int n_near = 0;
        for (int layer = 0; layer < 2000; ++layer) {
            const auto n_fetched = static_cast<int>(share.of(16));
            const double host = 1e-4 * (16 - n_fetched);
            share.note(host, std::max(n_fetched * link_seconds - host, 0.0));
            n_near += layer >= 1000 && n_fetched == best;
        }
        CHECK(n_near >= 700, link_seconds, " gave ", n_near);
    }
}

TEST(hosting_gpus_pass_whole_segments_on) {
    using namespace placement;
    for (const Gpu* gpu : test::tested_gpus()) {
        const Sample sample(Sample::Kind::experts);
        const Graph& graph = sample.whole;
        const auto backend = hosting_backend(*gpu->driver, gpu->index, hosting_of(graph, true));
        // By layer. In the second order devices take several turns.
        for (const std::string_view order : {"00111222", "11022112"}) {
            std::vector<SiteSet> allowed;
            for (const Op& op : graph.ops) {
                const std::vector<UsedWeight> used = weights_of(op);
                const bool is_layers = !used.empty() && used.front().weight->name.starts_with("blk.");
                allowed.push_back(is_layers ? only(order[used.front().weight->name[4] - '0'] - '0') : any_site);
            }
            const std::array<const Backend*, 3> backends{&find_backend("cpu"), backend.get(), backend.get()};
            const auto split = load_split(graph, choose_sites(graph, allowed), backends, {});
            Session session(*split, graph);
            check_steps(session, expected_of(graph, *gpu), concat(gpu->name, ", ", order));
        }
    }
}

TEST(hosting_serves_several_threads_from_one_cache) {
    for (const Gpu* gpu : test::tested_gpus()) {
        const Sample sample(Sample::Kind::experts);
        const Results expected = expected_of(sample.whole, *gpu);
        const auto residence =
            hosting_backend(*gpu->driver, gpu->index, hosting_of(sample.whole, true))->load(sample.whole, {});
        std::vector<std::future<uint64_t>> threads;
        for (int i = 0; i < 3; ++i) {
            threads.push_back(std::async(std::launch::async, [&] {
                uint64_t n_hits = 0;
                for (int round = 0; round < 2; ++round) {
                    Session session(*residence, sample.whole);
                    check_steps(session, expected, gpu->name);
                    n_hits += session.traffic.expert_hits;
                }
                return n_hits;
            }));
        }
        for (auto& thread : threads) CHECK(thread.get() > 0);
    }
}

TEST(a_slot_is_not_written_while_it_has_a_reader) {
    for (const Gpu* gpu : test::tested_gpus()) {
        const Sample sample(Sample::Kind::experts);
        FailingDriver driver(*gpu);
        gpu::Heap heap(driver.open(0), "hosting", 0);
        const gpu::WeightSet banks = hosting_of(sample.whole, true).matrices;
        const std::vector<gpu::HostedBlock> blocks = gpu::find_blocks(sample.whole, banks);
        const gpu::PackedMatrices packed(heap, banks, {});
        const gpu::Weights resident(heap, sample.whole, {}, nullptr, banks);
        gpu::ExpertCache cache(heap, packed, resident, blocks, 2, gpu::CacheMode::repeatable);
        gpu::ExpertCache::Reader reader(cache);
        WeightTraffic traffic;
        const auto promote = [&](std::array<float, 2> experts, int n_uses) {
            for (int i = 0; i < n_uses; ++i) cache.seed(blocks.front(), experts);
            cache.end_step(true, traffic);
        };
        const auto count_hits = [&](std::array<float, 2> experts) {
            std::array<float, 2> slots;
            return reader.find(blocks.front(), experts, false, slots.data(), traffic);
        };

        promote({0, 1}, 1);
        CHECK(count_hits({0, 1}) == 2);
        const int uploads_before = driver.uploads_left;
        promote({2, 3}, 10);
        std::this_thread::sleep_for(std::chrono::milliseconds(200));
        CHECK(driver.uploads_left == uploads_before);
        CHECK(count_hits({2, 3}) == 2 && count_hits({0, 1}) == 0);
    }
}

TEST(hosting_turns_a_failed_copy_or_allocation_into_an_error) {
    for (const Gpu* gpu : test::tested_gpus()) {
        const Sample sample(Sample::Kind::experts);
        const Results expected = expected_of(sample.whole, *gpu);
        FailingDriver driver(*gpu);
        gpu::Hosting hosting = hosting_of(sample.whole, true);
        hosting.mode = gpu::CacheMode::repeatable;
        const auto backend = hosting_backend(driver, 0, hosting);
        const auto load = [&] { return backend->load(sample.whole, {.copy = LoadOptions::Copy::always}); };
        const auto check = [&](const Residence& residence) {
            Session session(residence, sample.whole);
            check_steps(session, expected, gpu->name);
        };

        // The first is a promotion, and the others are of the stream.
        for (const int n_good : {0, 3, 6}) {
            const auto residence = load();
            driver.uploads_left = n_good;
            CHECK(fails_on_the_backend([&] { check(*residence); }), n_good);
            check(*residence);
        }
        int n_good = 0;
        while (driver.allocations_left = n_good, fails_on_the_backend([&] { check(*load()); })) n_good += 3;
        CHECK(driver.allocations_left >= 0 && n_good > 3 * n_layers, "the failure after ", n_good, " went unreported");
    }
}

TEST(hosting_keeps_no_more_recordings_than_a_device_allows) {
    for (const Gpu* gpu : test::tested_gpus()) {
        const Sample sample(Sample::Kind::experts);
        FailingDriver driver(*gpu);
        driver.max_recordings = 5;
        const auto residence = hosting_backend(driver, 0, hosting_of(sample.whole, true))->load(sample.whole, {});
        Session session(*residence, sample.whole);
        check_steps(session, expected_of(sample.whole, *gpu), gpu->name);
    }
}

TEST(hosting_goes_on_after_an_abort_in_a_segment_or_a_step) {
    for (const Gpu* gpu : test::tested_gpus()) {
        const Sample sample(Sample::Kind::experts);
        const Results expected = expected_of(sample.whole, *gpu);
        gpu::Hosting hosting = hosting_of(sample.whole, true);
        // A slot that stayed with a reader would then hang the next step.
        hosting.mode = gpu::CacheMode::repeatable;
        const auto residence = hosting_backend(*gpu->driver, gpu->index, hosting)->load(sample.whole, {});
        for (const int n_rows : {22, 1}) {
            for (const int n_polls : {4, 7}) {
                Session session(*residence, sample.whole);
                session.poll = [left = n_polls]() mutable {
                    if (left-- == 0) fail(Status::backend, "it was broken off");
                };
                CHECK(fails_on_the_backend([&] { session.step(n_rows, {0}); }));
            }
            Session session(*residence, sample.whole);
            check_steps(session, expected, gpu->name);
        }
    }
}

#ifndef _WIN32
TEST(hosting_refuses_a_child_that_was_forked_in_another_contexts_turn) {
    for (const Gpu* gpu : test::tested_gpus()) {
        const Sample sample(Sample::Kind::experts);
        const auto residence =
            hosting_backend(*gpu->driver, gpu->index, hosting_of(sample.whole, true))->load(sample.whole, {});
        Session streaming(*residence, sample.whole), waiting(*residence, sample.whole);
        int status = -1;
        streaming.poll = [&] {
            if (status != -1) return;
            const pid_t child = fork();
            if (child == 0) {
                alarm(20);
                _exit(!fails_on_the_backend([&] { waiting.step(22, {0}); }));
            }
            CHECK(waitpid(child, &status, 0) == child);
        };
        streaming.step(22, {0});
        CHECK(status == 0, status);
    }
}
#endif
