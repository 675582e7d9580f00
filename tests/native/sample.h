// Small whole models with random weights, and a way to step through them below a context.
#pragma once

#include <cstring>
#include <utility>

#include "harness.h"
#include "model/architecture.h"

namespace llama::test::samples {

inline constexpr int n_layers = 8, width = 64;

// A model with random weights, which have their names and seats.
class Sample final : public WeightSource {
public:
    enum class Kind { dense, experts, recurrent };

    explicit Sample(Kind kind, uint32_t head_size = 32) : architecture_(kind == Kind::recurrent ? "mamba" : "llama") {
        metadata_.set({"general.architecture", gguf::ValueType::string, false, {}, {architecture_}});
        set({{"block_count", n_layers}, {"vocab_size", 50}, {"context_length", 4096}, {"embedding_length", width}});
        set({{"attention.layer_norm_rms_epsilon", 1}});
        if (kind == Kind::recurrent) {
            set({{"ssm.conv_kernel", 4}, {"ssm.inner_size", 128}, {"ssm.state_size", 8}, {"ssm.time_step_rank", 4}});
            set({{"feed_forward_length", 0}, {"attention.head_count", 0}});
        } else {
            set({{"feed_forward_length", 256}, {"attention.head_count", 2}});
            set({{"attention.key_length", head_size}, {"attention.value_length", head_size}});
        }
        if (kind == Kind::experts) set({{"expert_count", 4}, {"expert_used_count", 2}});
        whole = graph({0, n_layers});
    }

    Graph graph(LayerRange range) {
        const ArchitectureKeys keys(metadata_);
        return build_graph(keys, Hyperparameters(keys, 0), *this, range);
    }

    const Weight* find(const TensorSpec& spec) override {
        const Weight* const drawn = random_.find(spec);
        if (!drawn) return nullptr;
        Weight& named = named_[spec.name] = *drawn;
        named.name = spec.name;
        named.seat = spec.role.seat_in(spec.layer);
        // A state must decay, so its rates are negative halves.
        for (size_t i = 1; spec.name.ends_with("ssm_a") && i < named.bytes(); i += 2) {
            const_cast<std::byte*>(named.data)[i] |= std::byte{0x80};
        }
        return &named;
    }

    Graph whole;

private:
    void set(std::initializer_list<std::pair<const char*, uint32_t>> keys) {
        for (const auto& [key, value] : keys) {
            std::vector<std::byte> bytes(sizeof value);
            std::memcpy(bytes.data(), &value, sizeof value);
            metadata_.set({concat(architecture_, ".", key), gguf::ValueType::u32, false, bytes, {}});
        }
    }

    const std::string architecture_;
    gguf::Metadata metadata_;
    test::Random random_{1};
    std::map<std::string, Weight> named_;
};

inline constexpr std::array all_kinds{Sample::Kind::dense, Sample::Kind::experts, Sample::Kind::recurrent};

// One sequence of up to a page, with a fixed input for each position.
class Session {
public:
    Session(const Residence& residence, const Graph& graph, int most_rows = 9)
        : graph_(graph), pages_(residence.make_pages(graph.memory)),
          executor_(residence.compile(graph, *pages_, most_rows)) {
        for (const Pool pool : all_pools) {
            if (graph.memory.uses(pool)) pages_->add_page(pool);
        }
        if (graph.memory.uses(Pool::state)) pages_->zero_page(Pool::state, 0);
    }

    // Returns the bytes of the result, and then those of the embeddings.
    std::vector<std::byte> step(int n_rows, const std::vector<int>& outputs, bool wants_result = true) {
        test::Random random(length_);
        std::vector<float> vectors(n_rows * width);
        std::ranges::generate(vectors, [&] { return random.real(); });
        std::vector<int32_t> positions(n_rows);
        std::iota(positions.begin(), positions.end(), length_);
        const PageId page = 0;
        Run run{.first_row = 0, .n_rows = n_rows, .first_slot = std::exchange(length_, length_ + n_rows)};
        for (const Pool pool : all_pools) run.pages[pool] = {&page, graph_.memory.uses(pool)};

        const size_t n_results = outputs.size() * graph_.result.width;
        std::vector<float> out(n_results + outputs.size() * graph_.embedding_width);
        MicroBatch batch{positions, nullptr, vectors.data(), {&run, 1}, outputs, wants_result ? out.data() : nullptr,
                         threads_,  poll};
        batch.embeddings = out.data() + n_results;
        batch.traffic = &traffic;
        executor_->run(batch);
        const auto bytes = std::as_bytes(std::span(out));
        return {bytes.begin(), bytes.end()};
    }

    std::vector<std::byte> save() const {
        std::vector<std::byte> saved;
        for_each_slot([&](Pool pool, int slot, size_t offset) {
            saved.resize(offset + graph_.memory.slot_bytes(pool));
            pages_->read_slot(pool, 0, slot, &saved[offset]);
        });
        return saved;
    }

    void load(const Session& other) {
        const std::vector<std::byte> saved = other.save();
        length_ = other.length_;
        for_each_slot([&](Pool pool, int slot, size_t offset) { pages_->write_slot(pool, 0, slot, &saved[offset]); });
    }

    WeightTraffic traffic;
    std::function<void()> poll = [] {};

private:
    void for_each_slot(auto visit) const {
        size_t offset = 0;
        for (const Pool pool : all_pools) {
            const int n_slots = !graph_.memory.uses(pool) ? 0 : pool == Pool::state ? 1 : length_;
            for (int slot = 0; slot < n_slots; ++slot, offset += graph_.memory.slot_bytes(pool))
                visit(pool, slot, offset);
        }
    }

    const Graph& graph_;
    std::unique_ptr<PageStore> pages_;
    std::unique_ptr<Executor> executor_;
    ThreadPool threads_{1};
    int length_ = 0;
};

inline std::vector<float> floats(const std::vector<std::byte>& bytes) {
    std::vector<float> values(bytes.size() / sizeof(float));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
}

} // namespace llama::test::samples
