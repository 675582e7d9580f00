#include "model/weight_source.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace llama {
namespace {

std::string spell(std::string_view pattern, int layer, TensorSpec::Part part) {
    if (pattern.empty()) return "";
    std::string name(pattern);
    if (const size_t mark = name.find('#'); mark != std::string::npos) name.replace(mark, 1, concat(layer));
    return name + (part == TensorSpec::Part::weight ? ".weight" : ".bias");
}

std::string shape_text(const auto& shape, int n_dims) {
    std::string text = concat(shape[0]);
    for (int i = 1; i < n_dims; ++i) text += concat(" x ", shape[i]);
    return text;
}

Weight shaped_as(const TensorSpec& spec) {
    return {.name = spec.name, .columns = spec.shape[0], .rows = spec.shape[1], .experts = spec.shape[2]};
}

} // namespace

TensorSpec::TensorSpec(const Role& role, Part part, const Hyperparameters& sizes, int layer)
    : name(spell(role.name, layer, part)), checkpoint_name(spell(role.checkpoint_name, layer, part)),
      quant_role(part == Part::weight ? role.quant_role : QuantRole::exact), transform(role.transform) {
    // A bias has one value for each row.
    for (size_t i = part == Part::weight ? 0 : 1; i < role.shape.size() && role.shape[i]; ++i) {
        shape[n_dims++] = role.shape[i](sizes);
    }
}

const Weight* FileWeights::find(const TensorSpec& spec) {
    if (const auto known = found_.find(spec.name); known != found_.end()) return &known->second;

    const gguf::TensorInfo* tensor = file_.find_tensor(spec.name);
    if (!tensor && spec.optional) return nullptr;
    if (!tensor) fail(Status::bad_format, "the tensor '", spec.name, "' is missing");
    if (tensor->shape != std::array<int64_t, 4>{spec.shape[0], spec.shape[1], spec.shape[2], 1}) {
        fail(Status::bad_format, "the tensor '", spec.name, "' is ", shape_text(tensor->shape, tensor->n_dims),
             ", but the metadata implies ", shape_text(spec.shape, spec.n_dims));
    }
    if (const TypeInfo& type = info(tensor->type); !type.decode) {
        fail(Status::unsupported, "the tensor '", spec.name, "' has type ", type.name, " (id ",
             static_cast<uint32_t>(type.type), "), which is not supported");
    }

    Weight weight = shaped_as(spec);
    weight.type = tensor->type;
    weight.data = tensor->data;
    weight.source = tensor->source;
    return &found_.emplace(spec.name, std::move(weight)).first->second;
}

void FileWeights::require_all_used() const {
    for (const gguf::TensorInfo& tensor : file_.tensors()) {
        if (found_.contains(tensor.name)) continue;
        fail(Status::unsupported, "the tensor ", quote(tensor.name), " has no use in this architecture");
    }
}

void FileWeights::require_finite() const {
    for (const auto& [name, weight] : found_) {
        std::vector<float> values(weight.columns);
        for (size_t row = 0; row < weight.n_rows(); ++row) {
            weight.decode_row(row, values.data());
            if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) continue;
            fail(Status::bad_format, "row ", row, " of the tensor '", name, "' holds a value that is not finite");
        }
        weight.release(weight.bytes());
    }
}

const Weight* LayoutRecorder::find(const TensorSpec& spec) {
    specs.push_back(spec);
    return &stand_ins_.emplace_back(shaped_as(spec));
}

} // namespace llama
