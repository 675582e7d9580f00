#include "model/weight_source.h"

#include <algorithm>

#include "base/error.h"
#include "model/hyperparameters.h"

namespace llama {
namespace {

std::string shape_text(const auto& shape, int n_dims) {
    std::string text = concat(shape[0]);
    for (int i = 1; i < n_dims; ++i) text += concat(" x ", shape[i]);
    return text;
}

// Files differ in where they put extents of 1, which change nothing.
Shape without_ones(const auto& extents) {
    Shape shape(extents.begin(), extents.end());
    std::erase(shape, 1);
    return shape;
}

Weight shaped_as(const TensorSpec& spec) {
    return {.name = spec.name,
            .columns = spec.shape[0],
            .rows = spec.shape[1],
            .experts = spec.shape[2] * spec.shape[3],
            .seat = spec.role.seat_in(spec.layer)};
}

} // namespace

std::string in_layer(std::string_view pattern, int layer) {
    std::string text;
    for (const char letter : pattern) text += letter == '#' ? concat(layer) : concat(letter);
    return text;
}

std::string TensorSpec::name_of(const Role& role, Part part, int layer) {
    return concat(in_layer(role.name, layer), part == Part::weight ? role.suffix : ".bias");
}

TensorSpec::TensorSpec(const Role& of, Part which, int index, const Shape& extents)
    : role(of), part(which), layer(index), name(name_of(role, part, layer)), n_dims(static_cast<int>(extents.size())),
      quant_role(part == Part::weight ? role.quant_role : QuantRole::exact) {
    for (int i = 0; i < n_dims; ++i) {
        // A table's rows are never a value's width, so it may have more.
        const int64_t most =
            i == 1 && quant_role == QuantRole::embedding ? Hyperparameters::max_length : Hyperparameters::max_width;
        if (extents[i] < 1 || extents[i] > most) {
            fail(Status::bad_format, "the metadata implies the impossible shape ", shape_text(extents, n_dims),
                 " for '", name, "'");
        }
        shape.at(i) = static_cast<int>(extents[i]);
    }
}

const Weight* FileWeights::find(const TensorSpec& spec) {
    const gguf::TensorInfo* tensor = file_.find_tensor(spec.name);
    if (!tensor && spec.optional) return nullptr;
    if (!tensor) fail(Status::bad_format, "the tensor '", spec.name, "' is missing");
    if (without_ones(tensor->shape) != without_ones(spec.shape)) {
        fail(Status::bad_format, "the tensor '", spec.name, "' is ", shape_text(tensor->shape, tensor->n_dims),
             ", but the metadata implies ", shape_text(spec.shape, spec.n_dims));
    }
    if (spec.shape[0] % info(tensor->type).block_size != 0) {
        fail(Status::bad_format, "the rows of the tensor '", spec.name, "' are not whole blocks");
    }
    if (const TypeInfo& type = info(tensor->type); !type.decode) {
        fail(Status::unsupported, "the tensor '", spec.name, "' has type ", type.name, " (id ",
             static_cast<uint32_t>(type.type), "), which is not supported");
    }

    if (const auto known = found_.find(spec.name); known != found_.end()) return &known->second;

    Weight weight = shaped_as(spec);
    weight.type = tensor->type;
    weight.data = tensor->data;
    weight.source = tensor->source;
    return &found_.emplace(spec.name, std::move(weight)).first->second;
}

std::span<const float> FileWeights::constants(const TensorSpec& spec) {
    const Weight* const weight = find(spec);
    if (!weight) return {};
    const auto known = constants_.find(spec.name);
    return known != constants_.end() ? known->second : constants_[spec.name] = weight->decoded();
}

void FileWeights::ignore(const std::string& prefix) {
    if (!ignored_.contains(prefix)) ignored_.insert(prefix);
}

void FileWeights::require_all_used() const {
    for (const gguf::TensorInfo& tensor : file_.tensors()) {
        const auto begins_name = [&](const std::string& prefix) { return tensor.name.starts_with(prefix); };
        if (found_.contains(tensor.name) || std::ranges::any_of(ignored_, begins_name)) continue;
        fail(Status::unsupported, "the tensor ", quote(tensor.name), " has no use in this architecture");
    }
}

void FileWeights::require_finite() const {
    for (const auto& [name, weight] : found_) {
        weight.require_finite();
        weight.release(weight.bytes());
    }
}

const Weight* LayoutRecorder::find(const TensorSpec& spec) {
    const auto [entry, is_new] = stand_ins_.emplace(spec.name, shaped_as(spec));
    if (is_new) specs.push_back(spec);
    return &entry->second;
}

} // namespace llama
