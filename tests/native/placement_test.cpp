#include <cstdlib>

#include "backends/placement/placement.h"
#include "backends/placement/split_residence.h"
#include "check.h"
#include "harness.h"
#include "memory/memory.h"
#include "sample.h"
#include "subjects.h"

using namespace llama;
using namespace llama::placement;
using namespace llama::test::samples;

namespace {

// Ops go at random to the CPU, or to one of two uses of `other`. If that is the CPU, any difference is the split's.
std::unique_ptr<Residence> scattered(const Graph& graph, unsigned seed, const Backend& other = find_backend("cpu")) {
    test::Random random(seed);
    std::vector<SiteSet> allowed;
    for (const Op& op : graph.ops) {
        const bool is_free = !cache_of(op) && !runs_experts(op) && random.between(0, 2) > 0;
        allowed.push_back(is_free ? only(random.between(0, 2)) : any_site);
    }
    return load_split(graph, choose_sites(graph, allowed), std::array{&find_backend("cpu"), &other, &other}, {});
}

constexpr size_t plenty = size_t{1} << 40;
const Demand small_context{.n_ctx = 256, .n_ubatch = 32};

std::vector<int> layers_of(const Plan& plan) {
    std::vector<int> counts;
    for (const Plan::Part& part : plan.parts) counts.push_back(part.n_layers);
    return counts;
}

Plan plan_for(const Sample& sample, std::vector<size_t> room, Wishes wishes = {}) {
    wishes.context = small_context;
    return make_plan(sample.whole, room, wishes);
}

size_t needs_of(const Plan::Part& part, const Demand& context = small_context) {
    return part.weight_bytes + part.scratch_bytes + bytes_of_context(part.memory, context);
}

size_t needs_of(const Sample& sample, Wishes wishes = {}) {
    return needs_of(plan_for(sample, {plenty}, wishes).parts[1]);
}

class ListedDriver final : public gpu::Driver {
public:
    ListedDriver(std::string api, std::vector<gpu::DeviceInfo> cards)
        : api_(std::move(api)), cards_(std::move(cards)) {}

    std::string_view name() const override { return api_; }
    std::span<const gpu::DeviceInfo> devices() const override { return cards_; }
    std::string remark() const override { return ""; }
    size_t free_bytes(int index) override {
        if (cards_[index].description == "taken") fail(Status::backend, "it is taken");
        return cards_[index].total_bytes;
    }
    std::shared_ptr<gpu::Device> open(int) override { fail(Status::backend, "it is only listed"); }

private:
    const std::string api_;
    const std::vector<gpu::DeviceInfo> cards_;
};

std::string best_of(std::vector<gpu::DeviceInfo> vulkan_cards, std::vector<gpu::DeviceInfo> cuda_cards = {}) {
    ListedDriver vulkan("vulkan", std::move(vulkan_cards)), cuda("cuda", std::move(cuda_cards));
    const std::array plug_ins{plug_in_for(vulkan), plug_in_for(cuda)};
    std::vector<const Gpu*> gpus;
    for (const PlugIn& loaded : plug_ins) {
        for (const Gpu& gpu : loaded.gpus) gpus.push_back(&gpu);
    }
    std::string names;
    for (const Gpu* gpu : best_gpus(gpus)) names += concat(names.empty() ? "" : ",", gpu->name);
    return names;
}

} // namespace

TEST(a_split_changes_no_bit_of_results_or_memory) {
    for (const Sample::Kind kind : all_kinds) {
        Sample sample(kind);
        const auto whole = find_backend("cpu").load(sample.whole, {});
        for (unsigned seed = 0; seed < 20; ++seed) {
            const auto split = scattered(sample.whole, seed);
            Session expected(*whole, sample.whole), actual(*split, sample.whole);
            CHECK(actual.step(9, {2, 3, 8}) == expected.step(9, {2, 3, 8}), seed);
            CHECK(actual.step(5, {}) == expected.step(5, {}), seed);
            CHECK(actual.step(4, {1}, false) == expected.step(4, {1}, false), seed);
            CHECK(actual.save() == expected.save(), seed);

            const auto other = scattered(sample.whole, seed + 100);
            Session restored(*other, sample.whole);
            restored.load(actual);
            CHECK(restored.step(1, {0}) == expected.step(1, {0}), seed);
        }
    }
}

TEST(a_range_of_layers_follows_their_weights) {
    for (const Sample::Kind kind : all_kinds) {
        Sample sample(kind);
        const auto whole = find_backend("cpu").load(sample.whole, {}), split = scattered(sample.whole, 1);
        for (const LayerRange range : {LayerRange{0, 1}, {2, 5}, {7, n_layers}}) {
            const Graph part = sample.graph(range);
            CHECK(Session(*split, part).step(3, {0, 1, 2}) == Session(*whole, part).step(3, {0, 1, 2}), range.begin);
        }
    }
}

TEST(a_gpu_may_take_its_turn_at_any_op) {
    for (const Gpu* gpu : test::tested_gpus()) {
        for (const Sample::Kind kind : {Sample::Kind::dense, Sample::Kind::recurrent}) {
            Sample sample(kind);
            const auto whole = find_backend("cpu").load(sample.whole, {});
            for (unsigned seed = 0; seed < 3; ++seed) {
                const auto split = scattered(sample.whole, seed, *gpu->backend);
                for (const Graph& graph : {sample.whole, sample.graph({2, 5})}) {
                    Session expected(*whole, graph), actual(*split, graph);
                    const std::vector<int> outputs = graph.embedding_width ? std::vector{1} : std::vector{0, 1, 2};
                    for (int step = 0; step < 2; ++step) {
                        test::check_close(floats(actual.step(3, outputs)), floats(expected.step(3, outputs)), 2e-2f,
                                          concat(gpu->name, " with the seed ", seed));
                    }
                }
            }
        }
    }
}

TEST(a_split_takes_in_more_weights) {
    Sample sample(Sample::Kind::experts);
    const Graph first = sample.graph({0, 3});
    const auto base = scattered(first, 1), extended = base->extend(sample.whole);
    const auto whole = find_backend("cpu").load(sample.whole, {});
    CHECK(Session(*extended, sample.whole).step(4, {3}) == Session(*whole, sample.whole).step(4, {3}));
}

TEST(a_gpu_gets_all_the_layers_that_fit) {
    for (const Sample::Kind kind : {Sample::Kind::dense, Sample::Kind::recurrent}) {
        const Sample sample(kind);
        for (int count = 1; count <= n_layers; ++count) {
            const size_t needed = needs_of(sample, {.n_gpu_layers = count});
            CHECK(layers_of(plan_for(sample, {needed})) == std::vector({n_layers - count, count}), count);
            CHECK(plan_for(sample, {needed}).output == 1, count);
            const Plan tight = plan_for(sample, {needed - 1});
            CHECK(tight.n_gpu_layers() == count - 1 || (count == 1 && tight.output == host), count);
        }
        CHECK(std::ranges::count(plan_for(sample, {plenty}).sites, host) == 0);
        CHECK(std::ranges::count(plan_for(sample, {1000}).sites, 1) == 0);
    }
}

TEST(experts_give_way_before_layers) {
    const Sample sample(Sample::Kind::experts);
    for (int count = 0; count <= n_layers; ++count) {
        const Plan plan = plan_for(sample, {needs_of(sample, {.n_host_expert_layers = count})});
        CHECK(plan.n_gpu_layers() == n_layers && plan.n_host_expert_layers == count, count);
    }
    const Plan tight = plan_for(sample, {needs_of(sample, {.n_host_expert_layers = Wishes::all}) - 1});
    CHECK(tight.n_gpu_layers() == n_layers - 1 && tight.n_host_expert_layers == n_layers - 1);
}

TEST(what_is_left_of_the_room_goes_to_a_cache_and_a_stream) {
    const Wishes hosting{.expert_cache = gpu::CacheMode::background, .shortest_segment = 0};
    for (const Sample::Kind kind : {Sample::Kind::dense, Sample::Kind::experts}) {
        const Sample sample(kind);
        const size_t all = needs_of(sample), weights = plan_for(sample, {plenty}).parts[1].weight_bytes;
        CHECK(plan_for(sample, {all}, hosting).parts[1].hosted.hosting.matrices.empty());
        for (const size_t room : {all - 1, all - weights / 4, all - weights / 3}) {
            const Plan plan = plan_for(sample, {room}, hosting);
            const HostingPlan& hosted = plan.parts[1].hosted;
            CHECK(plan.n_gpu_layers() == n_layers && hosted.hosting.longest_segment == small_context.n_ctx, room);
            CHECK(needs_of(plan.parts[1]) + hosted.borrowing_bytes <= room, room);
            CHECK((hosted.hosting.n_slots > 0) == (kind == Sample::Kind::experts), room);
        }
        Wishes by_hand = hosting;
        by_hand.n_gpu_layers = n_layers - 1;
        CHECK(plan_for(sample, {all / 2}, by_hand).parts[1].hosted.hosting.matrices.empty());
    }
}

TEST(several_gpus_share_only_what_one_cannot_hold) {
    const Sample sample(Sample::Kind::dense);
    const size_t all = needs_of(sample);
    CHECK(layers_of(plan_for(sample, {all, plenty})) == std::vector({0, 8, 0}));
    CHECK(layers_of(plan_for(sample, {all, all}, {.main_gpu = 1})) == std::vector({0, 0, 8}));
    CHECK(layers_of(plan_for(sample, {all - 1, all - 1})) == std::vector({0, 4, 4}));
    CHECK(layers_of(plan_for(sample, {plenty, plenty, plenty}, {.shares = {3, 0, 1}})) == std::vector({0, 6, 0, 2}));
    CHECK(layers_of(plan_for(sample, {plenty, plenty}, {.n_gpu_layers = 4, .shares = {1, 1}})) ==
          std::vector({4, 2, 2}));

    const std::vector room{needs_of(sample, {.n_gpu_layers = 2}), needs_of(sample, {.n_gpu_layers = 3})};
    const Plan both = plan_for(sample, room);
    CHECK(both.parts[host].n_layers > 0 && both.parts[1].n_layers > 0 && both.parts[2].n_layers > 0);
    CHECK(needs_of(both.parts[1]) <= room[0] && needs_of(both.parts[2]) <= room[1]);
}

TEST(the_longest_context_fills_the_room_that_is_left) {
    const Sample sample(Sample::Kind::dense);
    const Plan plan = plan_for(sample, {plenty});
    const std::array room{needs_of(plan.parts[1], {.n_ctx = 384})};
    CHECK(longest_context(plan, room, {.n_ctx = 4096}) == 384);
    CHECK(longest_context(plan, room, {.n_ctx = 300}) == 300);
    CHECK(longest_context(plan, room, {.n_ctx = 4096, .key_type = Type::q4_0, .value_type = Type::q4_0}) > 512);
}

TEST(what_no_gpu_can_run_stays_on_the_host_with_its_cache) {
    const Sample sample(Sample::Kind::dense, 2048);
    const Plan plan = plan_for(sample, {plenty});
    CHECK(plan.n_gpu_layers() == n_layers && plan.parts[1].memory.caches.empty());
    CHECK(plan.obstacles.size() == 1 && plan.obstacles.begin()->second == n_layers);
}

TEST(a_gpu_that_cannot_be_used_is_an_error_only_if_named) {
    using enum gpu::DeviceInfo::Kind;
    const Sample sample(Sample::Kind::dense);
    ListedDriver driver("cuda", {{"taken", discrete, plenty}, {"card", discrete, plenty}, {"other", discrete, plenty}});
    const PlugIn listed = plug_in_for(driver);
    Request request{{&find_backend("cpu"), {}, false}, {.context = small_context}};
    for (const Gpu& gpu : listed.gpus) {
        request.devices.gpus.push_back(&gpu);
        CHECK(Placement(sample.whole, nullptr, request, {}).n_gpu_layers() == 0, gpu.name);
        try {
            auto named = request;
            named.devices.gpus = {&gpu}, named.devices.are_named = true;
            Placement(sample.whole, nullptr, named, {});
            CHECK(false, gpu.name, " did not fail");
        } catch (const Error& error) {
            CHECK(std::string_view(error.what()).starts_with("it is "), error.what());
        }
    }
}

TEST(a_context_has_room_for_the_checkpoints_of_its_windows) {
    for (const int window : {40, 200, 1000}) {
        const Demand context{.n_ctx = 640, .n_ubatch = 64};
        Graph graph;
        graph.memory.add_cache({1, 32, 32, window});
        const auto pages = find_backend("cpu").load(graph, {})->make_pages(graph.memory);
        Memory memory(*pages, graph, {1, context.n_checkpoints});
        int n_pages = 0;
        for (std::vector<int32_t> prompt(30); memory[0].length() + 30 <= context.n_ctx;) {
            const Run run{0, 30, memory[0].length()};
            std::iota(prompt.begin(), prompt.end(), run.first_slot);
            memory.before_run(0, run.n_rows);
            memory.reserve(0, run);
            n_pages = std::max(n_pages, std::ranges::max(memory[0].recent.window.ids()) + 1);
            memory.commit(0, prompt);
            memory.after_run(0);
            memory.after_prompt(0);
        }
        CHECK(gpu::bytes_of_pages(graph.memory, Pool::window, n_pages) <= bytes_of_context(graph.memory, context),
              n_pages, " pages for a window of ", window);
    }
}

TEST(the_best_gpus_are_chosen_once_each) {
    using enum gpu::DeviceInfo::Kind;
    const gpu::DeviceInfo card{"card", discrete, 1, {1}}, other{"other", discrete, 1, {2}}, nameless{"", discrete, 1};
    const gpu::DeviceInfo chip{"chip", integrated, 1, {3}}, rasterizer{"rasterizer", software, 1};
    CHECK(best_of({rasterizer}) == "");
    CHECK(best_of({rasterizer, chip, chip}) == "vulkan:1");
    CHECK(best_of({chip, card, other}) == "vulkan:1,vulkan:2");
    CHECK(best_of({other, card}, {card}) == "cuda:0,vulkan:0");
    CHECK(best_of({nameless}, {nameless}) == "cuda:0,vulkan:0");

    const gpu::DeviceInfo withheld{"NVIDIA H100", discrete, 1, {4}};
    const bool was_set = std::getenv("CUDA_VISIBLE_DEVICES");
    if (!was_set) test::set_variable("CUDA_VISIBLE_DEVICES", "0");
    const std::string chosen = best_of({withheld, other}, {card});
    if (!was_set) test::set_variable("CUDA_VISIBLE_DEVICES", nullptr);
    CHECK(chosen == "cuda:0,vulkan:1", chosen);
}
