#include "model/outline.h"

#include <algorithm>

#include "base/error.h"
#include "base/glob.h"
#include "model/architecture.h"
#include "model/quantize/sites.h"
#include "model/token_count.h"

namespace llama {
namespace {

// Hands out copies of a file's weights, whose types may change later, and has no values for constants.
class HollowWeights final : public WeightSource {
public:
    HollowWeights(const gguf::File& header, std::span<Weight> copies)
        : checked(header), header_(header), copies_(copies) {}

    const Weight* find(const TensorSpec& spec) override {
        const Weight* const found = checked.find(spec);
        if (!found) return nullptr;
        return &(copies_[header_.find_tensor(spec.name) - header_.tensors().data()] = *found);
    }
    bool has(const std::string& name) const override { return checked.has(name); }
    void ignore(const std::string& prefix) override { checked.ignore(prefix); }

    FileWeights checked;

private:
    const gguf::File& header_;
    std::span<Weight> copies_;
};

// Only its tensors tell which of the optional ones a checkpoint has. Biases that no setting asks for are rare.
bool is_likely(const TensorSpec& spec, const std::string& recipes, const gguf::Metadata& metadata) {
    if (spec.name == "output.weight") return !*metadata.flag("checkpoint.tied");
    const auto covers = [&](const std::string& glob) { return matches_glob(glob, recipes); };
    return spec.part == TensorSpec::Part::weight && std::ranges::none_of(*metadata.texts("checkpoint.ignored"), covers);
}

} // namespace

Outline::Outline(gguf::File header)
    : header_(std::move(header)), keys_(supported_keys(header_.metadata)),
      sizes_(keys_, count_tokens(header_.metadata)), weights_(header_.tensors().size()) {
    if (weights_.empty()) fail(Status::bad_format, "there are no weights in it");
    HollowWeights source(header_, weights_);
    graph_ = build_graph(keys_, sizes_, source, {0, sizes_.n_layer});
    source.checked.require_all_used();
    use_mix(nullptr);
}

gguf::File Outline::header_of_checkpoint(const gguf::Metadata& settings) {
    Checkpoint checkpoint(settings);
    gguf::File header;
    header.metadata = checkpoint.convert();
    for (TensorSpec& spec : layout_of(header)) {
        const std::optional<std::string> recipes = checkpoint.recipes_of(spec);
        if (spec.optional && !(recipes && is_likely(spec, *recipes, header.metadata))) continue;
        const auto [columns, rows, experts, more] = spec.shape;
        const Type type = spec.quant_role == QuantRole::exact ? Type::f32 : Type::f16;
        header.add_tensor({spec.name, type, spec.n_dims, {columns, rows, experts, more}});
    }
    return header;
}

void Outline::use_mix(const Mix* mix, bool pure) {
    if (mix && sites_.empty()) sites_ = tensor_sites(header_, false);
    const bool calibrated = mix && mix->needs_importance();
    tensor_bytes_ = 0;
    for (size_t i = 0; const gguf::TensorInfo& tensor : header_.tensors()) {
        Type type = tensor.type;
        if (mix && sites_[i].role != QuantRole::exact) {
            sites_[i].calibrated = calibrated;
            type = fitting_type(mix->type_for(sites_[i], pure), tensor.shape[0]);
        }
        if (Weight& weight = weights_[i++]; !weight.name.empty()) weight.type = type;
        tensor_bytes_ += info(type).bytes_of(static_cast<size_t>(tensor.count()));
    }
}

int64_t Outline::n_params() const {
    int64_t count = 0;
    for (const gguf::TensorInfo& tensor : header_.tensors()) count += tensor.count();
    return count;
}

int64_t Outline::n_active_params() const {
    int64_t count = n_params();
    for (const Op& op : graph_.ops) {
        const auto* const matmul = std::get_if<op::MatMul>(&op);
        if (!matmul || !matmul->experts) continue;
        for (const auto& [weight, use] : weights_of(op)) {
            if (use.multiplied)
                count -= int64_t{weight->columns} * weight->rows * (weight->experts - matmul->choices());
        }
    }
    return count;
}

} // namespace llama
