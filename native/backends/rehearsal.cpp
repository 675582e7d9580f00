#include "backends/rehearsal.h"

#include <cstring>
#include <map>
#include <numeric>
#include <random>

#include "backends/registry.h"
#include "base/arithmetic.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "quant/encode/encoder.h"

namespace llama {
namespace {

// The matrices of a type share their bytes. A backend tells weights apart by address, and copies each.
class Noise {
public:
    explicit Noise(std::span<Weight> weights) : weights_(weights) {
        std::map<Type, size_t> largest;
        for (const Weight& weight : weights) largest[weight.type] = std::max(largest[weight.type], weight.bytes());
        for (const auto& [type, size] : largest) buffers_.emplace(type, filled(type, size));
        for (Weight& weight : weights) weight.data = buffers_.at(weight.type).data(), weight.source = nullptr;
    }
    Noise(const Noise&) = delete;
    Noise& operator=(const Noise&) = delete;
    ~Noise() {
        for (Weight& weight : weights_) weight.data = nullptr;
    }

private:
    // Encoding is slow, so a stretch is repeated. It has a prime number of blocks, so that neighbouring rows differ.
    static Buffer filled(Type type, size_t size) {
        std::vector<float> values(61 * 256);
        std::minstd_rand random;
        for (float& value : values) value = std::normal_distribution<float>(0, 0.02f)(random);
        std::vector<std::byte> stretch(info(type).bytes_of(values.size()));
        const Encoder encode = encoder_for(type);
        if (!encode) fail(Status::unsupported, "there is no encoder for ", info(type).name);
        encode(values.data(), nullptr, stretch.data(), values.size());

        Buffer buffer(size, "a rehearsal's weights");
        for (size_t done = 0; done < size; done += stretch.size()) {
            std::memcpy(buffer.data() + done, stretch.data(), std::min(stretch.size(), size - done));
        }
        return buffer;
    }

    std::span<Weight> weights_;
    std::map<Type, Buffer> buffers_;
};

} // namespace

std::vector<double> rehearse(const Graph& graph, std::span<Weight> weights, std::string_view device,
                             ThreadPool& threads, const Rehearsal& batch) {
    const Devices devices = find_devices(device);
    if (device.empty() || devices.gpus.size() > 1) fail(Status::invalid_argument, "name one device to time");
    if (graph.n_encoder_ops > 0) fail(Status::unsupported, "a model with an encoder cannot be timed");
    if (graph.max_positions > 0 && batch.depth + batch.n_tokens > graph.max_positions) {
        fail(Status::invalid_argument, "the model has positions for only ", graph.max_positions, " tokens");
    }
    const Backend& backend = devices.gpus.empty() ? *devices.host : *devices.gpus.front()->backend;
    const Noise noise(weights);
    const auto residence = backend.load(graph, {.copy = LoadOptions::Copy::always});
    const auto pages = residence->make_pages(graph.memory);

    std::vector<PageId> ids(divide_up(batch.depth + batch.n_tokens, page_slots));
    std::iota(ids.begin(), ids.end(), 0);
    Run run{.first_row = 0, .n_rows = batch.n_tokens, .first_slot = batch.depth};
    for (const Pool pool : all_pools) {
        if (!graph.memory.uses(pool)) continue;
        run.pages[pool] = std::span(ids).first(pool == Pool::state ? 1 : ids.size());
        for (const PageId page : run.pages[pool]) pages->add_page(pool), pages->zero_page(pool, page);
    }

    const auto executor = residence->compile(graph, *pages, batch.n_tokens);
    std::vector<int32_t> positions(batch.n_tokens), tokens(batch.n_tokens);
    std::iota(positions.begin(), positions.end(), batch.depth);
    const int last = batch.n_tokens - 1;
    std::vector<float> result(graph.result.width);
    const std::function<void()> poll = [] {};
    const MicroBatch replay{positions, tokens.data(), nullptr, {&run, 1}, {&last, 1}, result.data(), threads, poll};

    executor->run(replay);
    std::vector<double> times(batch.n_repeats);
    for (double& seconds : times) seconds = seconds_for([&] { executor->run(replay); });
    return times;
}

} // namespace llama
