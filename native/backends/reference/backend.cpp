#include "backends/reference/backend.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/host_pages.h"
#include "backends/host_values.h"
#include "quant/half.h"

namespace llama::reference {
namespace {

double activate(Activation activation, double x) {
    switch (activation) {
    case Activation::silu: return x / (1 + std::exp(-x));
    }
    return x;
}

void softmax(std::vector<double>& values) {
    const double highest = *std::ranges::max_element(values);
    for (double& value : values) value = std::exp(value - highest);
    const double total = std::accumulate(values.begin(), values.end(), 0.0);
    for (double& value : values) value /= total;
}

std::vector<double> apply(const Linear& linear, int expert, const float* in) {
    const Weight& weight = *linear.weight;
    std::vector<float> row(weight.columns), bias(weight.rows);
    if (linear.bias) linear.bias->decode_row(expert, bias.data());

    std::vector<double> out(bias.begin(), bias.end());
    for (int r = 0; r < weight.rows; ++r) {
        weight.decode_row(static_cast<size_t>(expert) * weight.rows + r, row.data());
        for (int c = 0; c < weight.columns; ++c) out[r] += static_cast<double>(row[c]) * in[c];
    }
    return out;
}

void rotate(float* head, const float* angles, int n_pairs, RopePairs pairs) {
    for (int i = 0; i < n_pairs; ++i) {
        float& x = head[pairs == RopePairs::adjacent ? 2 * i : i];
        float& y = head[pairs == RopePairs::adjacent ? 2 * i + 1 : i + n_pairs];
        const float cos = angles[i], sin = angles[n_pairs + i];
        std::tie(x, y) = std::pair(x * cos - y * sin, x * sin + y * cos);
    }
}

void store(const float* values, int count, uint16_t* out) {
    for (int i = 0; i < count; ++i) out[i] = float_to_half(std::clamp(values[i], -half_max, half_max));
}

// One replay. Keys and values lie in their blocks slot after slot.
struct Pass {
    const Graph& graph;
    const HostValues& values;
    const HostPages& pages;
    const MicroBatch& batch;

    ValueRows rows(Value value) const { return values.rows(value, batch); }

    uint16_t* slot_in(const Run& run, int slot, size_t block, int size) const {
        return pages.page(run.pages[slot / page_slots]) + block + slot % page_slots * size;
    }

    void operator()(const op::Input& op) const {
        const ValueRows out = rows(op.out);
        const size_t width = op.out.width;
        for (int t = 0; t < out.count; ++t) {
            if (batch.vectors) {
                std::copy_n(batch.vectors + t * width, width, out[t]);
            } else {
                op.table->decode_row(batch.tokens[t], out[t]);
            }
            for (size_t i = 0; i < width; ++i) out[t][i] *= op.scale;
        }
    }

    void operator()(const op::Norm& op) const {
        const ValueRows in = rows(op.in), out = rows(op.out);
        const std::vector<float> gain = op.gain->decoded();
        for (int t = 0; t < in.count; ++t) {
            double squares = 0;
            for (int i = 0; i < op.in.width; ++i) squares += static_cast<double>(in[t][i]) * in[t][i];
            const double root = std::sqrt(squares / op.in.width + op.epsilon);
            for (int i = 0; i < op.in.width; ++i) out[t][i] = static_cast<float>(in[t][i] / root * gain[i]);
        }
    }

    void operator()(const op::MatMul& op) const {
        values.show_inputs(op, batch);
        for (const auto& product : op.products) {
            for (int t = 0; t < rows(op.in).count; ++t) {
                for (int choice = 0; choice < op.choices(); ++choice) multiply(op, product, t, choice);
            }
        }
    }

    void multiply(const op::MatMul& op, const op::MatMul::Product& product, int t, int choice) const {
        const int expert = op.experts ? static_cast<int>(rows(op.experts)[t][choice]) : 0;
        const float* in = rows(op.in)[t] + (op.shares_input() ? 0 : choice * op.columns());
        const std::vector<double> result = apply(product.linear, expert, in);
        const std::vector<double> gate = product.gate ? apply(product.gate, expert, in) : std::vector<double>{};
        for (size_t r = 0; r < result.size(); ++r) {
            const size_t column = choice * result.size() + r;
            const double gated = product.gate ? result[r] * activate(op.activation, gate[r]) : result[r];
            const double residual = op.residual ? rows(op.residual)[t][column] : 0;
            rows(product.out)[t][column] = static_cast<float>(residual + op.scale * gated);
        }
    }

    void operator()(const op::RopeAngles& op) const {
        const ValueRows out = rows(op.out);
        const size_t n_pairs = op.frequencies.size();
        const std::vector<float> divisors = op.divisors ? op.divisors->decoded() : std::vector<float>(n_pairs, 1);
        for (int t = 0; t < out.count; ++t) {
            for (size_t i = 0; i < n_pairs; ++i) {
                // In float, as the models were trained.
                const float angle = static_cast<float>(batch.positions[t]) * (op.frequencies[i] / divisors[i]);
                out[t][i] = std::cos(angle);
                out[t][n_pairs + i] = std::sin(angle);
            }
        }
    }

    void operator()(const op::RopeStore& op) const {
        const auto [n_heads, key_size, value_size] = graph.memory.at(op.layer);
        for (const Run& run : batch.runs) {
            for (int i = 0; i < run.n_rows; ++i) {
                const int t = run.first_row + i, slot = run.first_slot + i;
                const auto rotated = [&](Value value) {
                    std::vector<float> heads(rows(value)[t], rows(value)[t] + value.width);
                    for (int start = 0; op.angles && start < value.width; start += key_size) {
                        rotate(&heads[start], rows(op.angles)[t], op.angles.width / 2, op.pairs);
                    }
                    return heads;
                };
                std::ranges::copy(rotated(op.queries), rows(op.out)[t]);
                const std::vector<float> keys = rotated(op.keys);
                for (int h = 0; h < n_heads; ++h) {
                    const HostPages::Head& head = pages.heads(op.layer)[h];
                    store(&keys[h * key_size], key_size, slot_in(run, slot, head.keys, key_size));
                    store(rows(op.new_values)[t] + h * value_size, value_size,
                          slot_in(run, slot, head.values, value_size));
                }
            }
        }
    }

    void operator()(const op::Attention& op) const {
        const int n_heads = op.queries.width / graph.memory.at(op.layer).key_size;
        for (const Run& run : batch.runs) {
            for (int i = 0; i < run.n_rows; ++i) {
                for (int h = 0; h < n_heads; ++h) attend(op, run, i, h, n_heads);
            }
        }
    }

    void attend(const op::Attention& op, const Run& run, int i, int h, int n_heads) const {
        const auto [n_kv_heads, key_size, value_size] = graph.memory.at(op.layer);
        const HostPages::Head& head = pages.heads(op.layer)[h / (n_heads / n_kv_heads)];
        const float* query = rows(op.queries)[run.first_row + i] + h * key_size;
        const int n_visible = run.first_slot + i + 1;

        std::vector<double> scores(n_visible), mixed(value_size);
        for (int slot = 0; slot < n_visible; ++slot) {
            const uint16_t* key = slot_in(run, slot, head.keys, key_size);
            for (int d = 0; d < key_size; ++d) scores[slot] += double{op.scale} * query[d] * half_to_float(key[d]);
        }
        softmax(scores);
        for (int slot = 0; slot < n_visible; ++slot) {
            const uint16_t* value = slot_in(run, slot, head.values, value_size);
            for (int d = 0; d < value_size; ++d) mixed[d] += scores[slot] * half_to_float(value[d]);
        }
        std::ranges::copy(mixed, rows(op.out)[run.first_row + i] + h * value_size);
    }

    void operator()(const op::Route& op) const {
        for (int t = 0; t < rows(op.logits).count; ++t) {
            const float* logits = rows(op.logits)[t];
            std::vector<double> shares(logits, logits + op.logits.width);
            softmax(shares);

            std::vector<int> candidates(op.logits.width);
            std::iota(candidates.begin(), candidates.end(), 0);
            double chosen_total = 0;
            for (int choice = 0; choice < op.experts.width; ++choice) {
                const auto best = std::ranges::max_element(candidates, {}, [&](int e) { return logits[e]; });
                rows(op.experts)[t][choice] = static_cast<float>(*best);
                chosen_total += shares[*best];
                candidates.erase(best);
            }
            for (int choice = 0; choice < op.experts.width; ++choice) {
                const double share = shares[static_cast<int>(rows(op.experts)[t][choice])];
                rows(op.shares)[t][choice] = static_cast<float>(op.normalize ? share / chosen_total : share);
            }
        }
    }

    void operator()(const op::MixExperts& op) const {
        const ValueRows results = rows(op.results), shares = rows(op.shares), out = rows(op.out);
        for (int t = 0; t < out.count; ++t) {
            for (int i = 0; i < op.out.width; ++i) {
                double sum = 0;
                for (int choice = 0; choice < op.shares.width; ++choice) {
                    sum += static_cast<double>(shares[t][choice]) * results[t][choice * op.out.width + i];
                }
                out[t][i] = static_cast<float>(rows(op.residual)[t][i] + op.scale * sum);
            }
        }
    }

    void operator()(const op::SelectOutputs& op) const {
        const ValueRows in = rows(op.in), out = rows(op.out);
        for (int t = 0; t < out.count; ++t) std::copy_n(in[batch.outputs[t]], op.in.width, out[t]);
    }
};

class ReferenceExecutor final : public Executor {
public:
    ReferenceExecutor(const Graph& graph, const HostPages& pages, int max_tokens)
        : graph_(graph), pages_(pages), values_(graph, max_tokens) {}

    void run(const MicroBatch& batch) override {
        for (const Op& op : graph_.ops) {
            batch.poll();
            std::visit(Pass{graph_, values_, pages_, batch}, op);
        }
    }

private:
    const Graph& graph_;
    const HostPages& pages_;
    HostValues values_;
};

// The weights are read where they lie.
class ReferenceResidence final : public Residence {
public:
    bool reads_source() const override { return true; }

    std::unique_ptr<PageStore> make_pages(const Graph& graph) const override {
        return std::make_unique<HostPages>(graph, 1);
    }

    std::unique_ptr<Executor> compile(const Graph& graph, PageStore& pages, int max_tokens) const override {
        return std::make_unique<ReferenceExecutor>(graph, static_cast<HostPages&>(pages), max_tokens);
    }
};

class ReferenceBackend final : public Backend {
public:
    std::string_view name() const override { return "reference"; }
    std::string description() const override { return "the scalar reference"; }
    int score() const override { return -1; }

    std::unique_ptr<Residence> load(const Graph&, const LoadOptions&) const override {
        return std::make_unique<ReferenceResidence>();
    }
};

} // namespace

const Backend& backend() {
    static const ReferenceBackend instance;
    return instance;
}

} // namespace llama::reference
