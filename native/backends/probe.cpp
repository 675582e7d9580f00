#include "backends/probe.h"

#include <deque>

#include "backends/registry.h"
#include "base/clock.h"
#include "base/error.h"

namespace llama {
namespace {

// Copies of experts take turns until they add up to more than a cache holds. Only toy models reach the count first.
constexpr size_t cold_expert_bytes = size_t{256} << 20;
constexpr int most_expert_copies = 512;

// The products that follow from one choice of experts.
using ExpertLayer = std::vector<const op::MatMul*>;

std::vector<ExpertLayer> expert_layers_of(const Graph& graph) {
    std::vector<ExpertLayer> layers;
    for (const Op& op : graph.ops) {
        const auto* const matmul = std::get_if<op::MatMul>(&op);
        if (!matmul || !matmul->experts) continue;
        if (layers.empty() || layers.back().front()->experts.id != matmul->experts.id) layers.emplace_back();
        layers.back().push_back(matmul);
    }
    return layers;
}

// A graph that takes a token's vector from the host, puts it through some experts, and hands one vector back.
class ExpertTrial {
public:
    ExpertTrial(int width, std::span<const ExpertLayer> layers) : sent_(width), returned_(width) {
        for (int i = 0; i < width; ++i) sent_[i] = static_cast<float>(i % 17 - 8) / 8;
        const Value in = graph_.add(op::Receive{sent_.data(), {}}, width);
        const Value choice = graph_.add(op::Receive{&first_expert_, {}}, 1);
        Value out = in;
        while (!layers.empty() && bytes_ < cold_expert_bytes && n_experts_ < most_expert_copies) {
            out = add_expert(layers[n_experts_++ % layers.size()], in, choice);
        }
        graph_.ops.emplace_back(op::Send{out.columns(0, std::min(out.width, width)), returned_.data()});
    }

    const Graph& graph() const { return graph_; }
    int n_experts() const { return n_experts_; }
    size_t bytes() const { return bytes_; }

    // The median of as many replays as fit in a quarter of a second, and of three at least.
    double seconds_on(const Residence& residence, ThreadPool& threads) const {
        const auto pages = residence.make_pages(graph_.memory);
        const auto executor = residence.compile(graph_, *pages, 1);
        const int32_t zero = 0;
        const Run run{.first_row = 0, .n_rows = 1, .first_slot = 0};
        const std::function<void()> poll = [] {};
        const MicroBatch batch{{&zero, 1}, &zero, nullptr, {&run, 1}, {}, nullptr, threads, poll};
        executor->run(batch);

        std::vector<double> times;
        for (double total = 0; times.size() < 3 || (total < 0.25 && times.size() < 1000); total += times.back()) {
            times.push_back(seconds_for([&] { executor->run(batch); }));
        }
        std::ranges::sort(times);
        return times[times.size() / 2];
    }

private:
    // Biases, and ops between the products, are left out: they read next to nothing.
    Value add_expert(const ExpertLayer& layer, Value in, Value choice) {
        Value last = in;
        for (const op::MatMul* original : layer) {
            const int columns = original->columns();
            op::MatMul matmul{.in = (last.width >= columns ? last : in).columns(0, columns),
                              .products = {},
                              .activation = original->activation,
                              .experts = choice};
            for (const auto& product : original->products)
                matmul.products.push_back({first_of(product.linear), first_of(product.gate)});
            last = graph_.add_product(std::move(matmul));
        }
        return last;
    }

    // A backend tells weights apart by their addresses, so it makes a copy for each of these.
    Linear first_of(const Linear& bank) {
        if (!bank) return {};
        Weight& weight = weights_.emplace_back(*bank.weight);
        weight.experts = 1;
        bytes_ += weight.bytes();
        return {&weight};
    }

    const float first_expert_ = 0;
    std::vector<float> sent_, returned_;
    std::deque<Weight> weights_;
    Graph graph_;
    int n_experts_ = 0;
    size_t bytes_ = 0;
};

} // namespace

Probe probe_device(std::string_view name, const Graph& graph, ThreadPool& threads) {
    const Devices devices = find_devices(name);
    if (name.empty() || devices.gpus.size() > 1) fail(Status::invalid_argument, "name one device to probe");
    const Gpu* const card = devices.gpus.empty() ? nullptr : devices.gpus.front();
    const Backend& backend = card ? *card->backend : *devices.host;
    const LoadOptions copied{.copy = LoadOptions::Copy::always};

    const std::vector<ExpertLayer> layers = expert_layers_of(graph);
    int width = graph.input_width;
    for (const ExpertLayer& layer : layers) {
        for (const op::MatMul* matmul : layer) width = std::max(width, matmul->columns());
    }

    Probe probe;
    {
        const ExpertTrial idle(width, {});
        const auto residence = backend.load(idle.graph(), copied);
        probe.read_rate = residence->measure_limits(threads).bytes;
        probe.launch_seconds = idle.seconds_on(*residence, threads);
    }
    if (card) {
        gpu::Heap heap(card->driver->open(card->index), card->name, 0);
        probe.upload_rates = gpu::measure_uploads(heap);
    }
    if (!layers.empty()) {
        const ExpertTrial busy(width, layers);
        const double seconds = busy.seconds_on(*backend.load(busy.graph(), copied), threads);
        probe.expert_bytes = static_cast<double>(busy.bytes()) / busy.n_experts();
        probe.expert_seconds = std::max(seconds - probe.launch_seconds, 0.0) / busy.n_experts();
    }
    return probe;
}

} // namespace llama
