#include "runtime/calibration/layer_inputs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "quant/half.h"

namespace llama {
namespace {

using feedback::Input;

constexpr size_t slab_bytes = size_t{8} << 20;
constexpr float longest_input = 3; // times the median

float length_of(const Input& input, int n_columns) {
    float sums[8] = {};
    for (int first = 0; first + 8 <= n_columns; first += 8) {
        for (int i = 0; i < 8; ++i) {
            const float value = bfloat_to_float(input.values[first + i]);
            sums[i] += value * value;
        }
    }
    return std::sqrt(std::reduce(sums, sums + 8));
}

// A few tokens, such as a text's first, can bring inputs many times the usual size. Their outputs are as large, and
// norms scale those back, so their errors matter less than their size suggests. Inputs of no length are dropped.
void temper_outliers(SharedInputs& shared) {
    std::vector<float> lengths;
    for (auto& inputs : shared.by_expert) {
        for (Input& input : inputs) input.scale = length_of(input, shared.n_columns);
        std::erase_if(inputs, [](const Input& input) { return !(input.scale > 1e-15f && std::isfinite(input.scale)); });
        for (const Input& input : inputs) lengths.push_back(input.scale);
    }
    if (lengths.empty()) return;
    const auto middle = lengths.begin() + std::ssize(lengths) / 2;
    std::ranges::nth_element(lengths, middle);
    for (auto& inputs : shared.by_expert) {
        for (Input& input : inputs) input.scale = 1 / std::max(*middle, input.scale / longest_input);
    }
}

} // namespace

double SharedInputs::rounding_noise(int block_size) const {
    constexpr size_t step = 16; // a sample is enough
    double sum = 0, count = 0;
    for (const auto& inputs : by_expert) {
        for (size_t i = 0; i < inputs.size(); i += step) {
            for (int first = 0; first + block_size <= n_columns; first += block_size, ++count) {
                uint16_t largest = 0;
                for (int c = 0; c < block_size; ++c)
                    largest = std::max<uint16_t>(largest, inputs[i].values[first + c] & 0x7fff);
                const double gap = bfloat_to_float(largest) * inputs[i].scale / 127;
                sum += gap * gap / 12;
            }
        }
    }
    return count > 0 ? sum / count : 0;
}

LayerInputs::LayerInputs(const Reader& reader, Passage& passage, int layer) {
    reader.advance(passage, layer, {}, [this](auto&&... seen) { add(seen...); });
    for (auto& [op, shared] : products_) temper_outliers(shared);
}

const SharedInputs* LayerInputs::find(const gguf::TensorInfo& tensor) const {
    const auto found = by_matrix_.find(tensor.name);
    if (found == by_matrix_.end() || tensor.shape[3] != 1) return nullptr;
    const SharedInputs& shared = *found->second;
    return shared.n_columns == tensor.shape[0] && std::ssize(shared.by_expert) == tensor.shape[2] ? &shared : nullptr;
}

void LayerInputs::add(const op::MatMul& op, int expert, const float* input) {
    const auto [entry, is_new] = products_.try_emplace(&op);
    SharedInputs& shared = entry->second;
    if (is_new) {
        shared.n_columns = op.columns();
        shared.by_expert.resize(op.products.front().linear.weight->experts);
        for (const auto& product : op.products) {
            for (const Linear& linear : {product.linear, product.gate}) {
                if (linear) by_matrix_.emplace(linear.weight->name, &shared);
            }
        }
    }
    shared.by_expert[expert].push_back({store({input, static_cast<size_t>(shared.n_columns)}), 1});
}

const uint16_t* LayerInputs::store(std::span<const float> input) {
    narrowed_.resize(input.size());
    std::ranges::transform(input, narrowed_.begin(), [](float value) { return float_to_bfloat(value); });
    if (std::ranges::equal(narrowed_, latest_)) return latest_.data();

    if (slabs_.empty() || (slab_used_ + input.size()) * sizeof(uint16_t) > slabs_.back().size()) {
        slabs_.emplace_back(std::max(slab_bytes, input.size_bytes()), "a layer's inputs (use fewer chunks)");
        slab_used_ = 0;
    }
    uint16_t* const stored = slabs_.back().as<uint16_t>() + slab_used_;
    std::ranges::copy(narrowed_, stored);
    slab_used_ += input.size();
    latest_ = {stored, input.size()};
    return stored;
}

} // namespace llama
