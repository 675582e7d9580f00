#include "model/adapter.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"

namespace llama {
namespace {

constexpr int max_rank = 1 << 12;
constexpr size_t alignment = 64;
constexpr std::string_view down_suffix = ".lora_a", up_suffix = ".lora_b";

// An embedding table that also makes the logits is adapted for that under the output's name.
std::string name_as_matrix(const Weight& weight) {
    return weight.name == "token_embd.weight" ? "output.weight" : weight.name;
}

void check_kind(const gguf::Metadata& metadata, const std::string& architecture) {
    const auto text = [&](const char* key) { return metadata.text(key) ? *metadata.text(key) : ""; };
    if (text("general.type") != "adapter") fail(Status::bad_format, "it is not an adapter");
    if (text("adapter.type") != "lora") {
        fail(Status::unsupported, "adapters of type ", quote(text("adapter.type")), " are not supported");
    }
    if (metadata.find("adapter.alora.invocation_tokens")) fail(Status::unsupported, "activated LoRA is not supported");
    if (text("general.architecture") != architecture) {
        fail(Status::bad_format, "it is for a ", quote(text("general.architecture")), " model, and this one is '",
             architecture, "'");
    }
}

// What an adapter may change, by name.
std::map<std::string, UsedWeight> targets_in(const Graph& model) {
    std::map<std::string, UsedWeight> targets;
    for (const auto& [weight, use] : weights_of(model)) {
        if (use.multiplied) targets[name_as_matrix(*weight)] = {weight, {.multiplied = true}};
        if (use.looked_up) targets[weight->name] = {weight, {.looked_up = true}};
    }
    return targets;
}

class Rewriter {
public:
    Rewriter(Graph& graph, std::span<const ScaledAdapter> adapters) : graph_(graph), adapters_(adapters) {}

    void operator()(op::MatMul op) {
        struct Change {
            Linear* linear;
            const Adapter::Factors* factors;
            float scale;
        };
        std::vector<Change> changes;
        op::MatMul downs{.in = op.in, .products = {}, .experts = op.experts};
        for (op::MatMul::Product& product : op.products) {
            for (Linear* const linear : {&product.linear, &product.gate}) {
                for (const auto& [adapter, scale] : adapters_) {
                    const Adapter::Factors* factors =
                        *linear ? adapter->find(name_as_matrix(*linear->weight)) : nullptr;
                    if (!factors) continue;
                    changes.push_back({linear, factors, scale * factors->scale});
                    downs.products.push_back({{&factors->down}});
                }
            }
        }
        const std::vector<Value> lows = changes.empty() ? std::vector<Value>() : graph_.add_products(downs);
        for (size_t i = 0; i < changes.size(); ++i) {
            const auto [linear, factors, scale] = changes[i];
            linear->addend =
                graph_.add_product({lows[i], {{{&factors->up}}}, Activation::none, scale, linear->addend, op.experts});
        }
        graph_.ops.push_back(std::move(op));
    }

    void operator()(const op::Input& op) { adapt_table(op, op::Lookup::By::token, true); }
    void operator()(const op::Lookup& op) { adapt_table(op, op.by, op.skips_vectors); }
    void operator()(const auto& op) { graph_.ops.push_back(op); }

private:
    // Each change takes the rows so far, and the last writes the op's own `out`.
    template <class TableOp>
    void adapt_table(TableOp op, op::Lookup::By by, bool skips_vectors) {
        const auto unadapted = graph_.ops.size();
        graph_.ops.push_back(op);
        Value* last = &std::get<TableOp>(graph_.ops[unadapted]).out;
        for (const auto& [adapter, scale] : adapters_) {
            const Adapter::Factors* factors = op.table ? adapter->find(op.table->name) : nullptr;
            if (!factors) continue;
            const Value before = *last = graph_.new_value(op.out.width);
            op::Lookup down{&factors->down, by};
            down.skips_vectors = skips_vectors;
            const Value low = graph_.add(down, factors->down.columns);
            graph_.ops.push_back(op::MatMul{
                low, {{{&factors->up}, {}, op.out}}, Activation::none, op.scale * scale * factors->scale, before});
            last = &std::get<op::MatMul>(graph_.ops.back()).products.front().out;
        }
    }

    Graph& graph_;
    std::span<const ScaledAdapter> adapters_;
};

} // namespace

Adapter::Adapter(const gguf::File& file, const std::string& architecture, const Graph& model) {
    check_kind(file.metadata, architecture);
    const auto alpha = static_cast<float>(file.metadata.real("adapter.lora.alpha").value_or(0));
    if (!std::isfinite(alpha)) fail(Status::bad_format, "its alpha is ", alpha);
    if (file.tensors().empty()) fail(Status::bad_format, "it has no tensors");

    size_t size = 0, offset = 0;
    for (const gguf::TensorInfo& tensor : file.tensors()) size += round_up(tensor.size, alignment);
    data_ = Buffer(size, "an adapter");
    const auto copy = [&](const std::string& name, int64_t columns, int64_t rows, int experts) {
        const gguf::TensorInfo& tensor = *file.find_tensor(name);
        if (tensor.shape != std::array<int64_t, 4>{columns, rows, experts, 1}) {
            fail(Status::bad_format, "the tensor ", quote(name), " is ", tensor.shape[0], " x ", tensor.shape[1],
                 ", but this model needs ", columns, " x ", rows, experts > 1 ? concat(" x ", experts) : "");
        }
        if (!info(tensor.type).decode)
            fail(Status::unsupported, "the tensor ", quote(name), " has type ", info(tensor.type).name);
        std::byte* const data = data_.data() + offset;
        std::memcpy(data, tensor.data, tensor.size);
        offset += round_up(tensor.size, alignment);
        const Weight weight{name, tensor.type, static_cast<int>(columns), static_cast<int>(rows), experts, data};
        weight.require_finite();
        return weight;
    };

    const std::map<std::string, UsedWeight> targets = targets_in(model);
    for (const gguf::TensorInfo& tensor : file.tensors()) {
        const bool is_factor = tensor.name.ends_with(down_suffix) || tensor.name.ends_with(up_suffix);
        const auto target =
            is_factor ? targets.find(tensor.name.substr(0, tensor.name.size() - up_suffix.size())) : targets.end();
        if (target == targets.end())
            fail(Status::bad_format, "the tensor ", quote(tensor.name), " adapts nothing in this model");
        const std::string &name = target->first, down = concat(name, down_suffix), up = concat(name, up_suffix);
        for (const std::string& needed : {down, up}) {
            if (!file.find_tensor(needed)) fail(Status::bad_format, "the tensor '", needed, "' is missing");
        }
        if (tensor.name != up) continue;

        const auto [weight, use] = target->second;
        const int64_t rank = tensor.shape[0];
        if (rank == 0) fail(Status::bad_format, "'", up, "' has the rank 0");
        if (rank > max_rank)
            fail(Status::unsupported, "'", up, "' has the rank ", rank, ", and the limit is ", max_rank);
        const float scale = alpha != 0 ? alpha / static_cast<float>(rank) : 1;
        factors_[name] = use.looked_up
                             ? Factors{copy(down, rank, weight->rows, 1), copy(up, rank, weight->columns, 1), scale}
                             : Factors{copy(down, weight->columns, rank, weight->experts),
                                       copy(up, rank, weight->rows, weight->experts), scale};
    }
}

const Adapter::Factors* Adapter::find(const std::string& name) const {
    const auto found = factors_.find(name);
    return found == factors_.end() ? nullptr : &found->second;
}

Graph with_adapters(Graph graph, std::span<const ScaledAdapter> adapters) {
    const std::vector<Op> ops = std::exchange(graph.ops, {});
    const size_t n_encoder_ops = graph.n_encoder_ops;
    for (size_t i = 0; i < ops.size(); ++i) {
        std::visit(Rewriter(graph, adapters), ops[i]);
        if (i < n_encoder_ops) graph.n_encoder_ops = graph.ops.size();
    }
    return graph;
}

} // namespace llama
