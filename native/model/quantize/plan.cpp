#include "model/quantize/plan.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/glob.h"
#include "base/log.h"
#include "model/hyperparameters.h"
#include "model/quantize/sites.h"

namespace llama {
namespace {

using Step = QuantizePlan::Step;

constexpr uint32_t quantization_version = 2; // of GGUF's block formats
constexpr char embedding_name[] = "token_embd.weight";
constexpr char output_name[] = "output.weight";

bool matches(std::string_view pattern, const std::string& name) {
    const bool at_start = pattern.starts_with('^'), at_end = pattern.ends_with('$');
    pattern.remove_prefix(at_start);
    pattern.remove_suffix(at_end);
    return matches_glob(concat(at_start ? "" : "*", pattern, at_end ? "" : "*"), name);
}

std::optional<Type> pinned_type(const gguf::TensorInfo& tensor, const TensorSite& site,
                                const QuantizeOptions& options) {
    if (site.role == QuantRole::exact) return tensor.type;
    if (tensor.name == output_name && !options.quantize_output) return tensor.type;
    const bool embeds = site.role == QuantRole::embedding || tensor.name == embedding_name;
    if (embeds && options.embedding_type) return *options.embedding_type;
    if (site.role == QuantRole::output && options.output_type) return *options.output_type;
    for (const auto& [pattern, type] : options.overrides) {
        if (matches(pattern, tensor.name)) return type;
    }
    return std::nullopt;
}

Type free_type(const gguf::TensorInfo& tensor, const TensorSite& site, const QuantizeOptions& options) {
    if (const auto chosen = options.chosen.find(tensor.name); chosen != options.chosen.end()) return chosen->second;
    return options.mix->type_for(site, options.pure);
}

// A mistyped pattern would otherwise go unnoticed.
void require_matches(std::span<const TypeOverride> overrides, std::span<const Step> steps) {
    for (const TypeOverride& each : overrides) {
        const auto is_named = [&](const Step& step) {
            return step.role != QuantRole::exact && matches(each.pattern, step.input->name);
        };
        if (std::ranges::any_of(steps, is_named)) continue;
        fail(Status::invalid_argument, "the pattern ", quote(each.pattern), " matches no tensor that can be quantized",
             " (patterns are globs, such as 'blk.[0-3].ffn_*')");
    }
}

int64_t importance_size(const gguf::TensorInfo& tensor) { return tensor.shape[0] * tensor.shape[2]; }

void check_importance(const gguf::File& model, const ImportanceMatrix& importance) {
    const auto refuse = [](const auto&... cause) {
        fail(Status::invalid_argument, "the importance matrix is of another model: ", cause...);
    };
    for (const auto& [name, values] : importance) {
        const gguf::TensorInfo* tensor = model.find_tensor(name);
        if (!tensor && name == output_name) tensor = model.find_tensor(embedding_name);
        if (!tensor) refuse("this one has no tensor ", quote(name));
        if (const int64_t needed = importance_size(*tensor); std::ssize(values) != needed) {
            refuse("it has ", values.size(), " values for ", quote(name), ", which needs ", needed);
        }
        if (!std::ranges::all_of(values, [](float value) { return value >= 0 && std::isfinite(value); })) {
            fail(Status::invalid_argument, "the importance of ", quote(name), " is negative or not finite");
        }
    }

    // One from a shallower model of the same width stops short. Layers that draft further tokens are never measured.
    const ArchitectureKeys keys(model.metadata);
    const auto layers = [&](const char* key) { return keys.count(key, 0, Hyperparameters::max_layers, 0); };
    const auto covers = [&](int layer) {
        const std::string prefix = concat("blk.", layer, ".");
        const auto next = importance.lower_bound(prefix);
        return next != importance.end() && next->first.starts_with(prefix);
    };
    const int last = layers("block_count") - layers("nextn_predict_layers") - 1;
    if (last > 0 && covers(0) && !covers(last)) refuse("it has nothing for this one's last layer, blk.", last);
}

// Any output matrix may borrow the entry of output.weight, whose size was checked against that tensor alone.
std::span<const float> importance_of(const gguf::TensorInfo& tensor, QuantRole role,
                                     const ImportanceMatrix& importance) {
    auto found = importance.find(tensor.name);
    if (found == importance.end() && role == QuantRole::output) found = importance.find(output_name);
    const bool fits = found != importance.end() && std::ssize(found->second) == importance_size(tensor);
    return fits ? found->second : std::span<const float>();
}

// Importance matrices usually leave out the embedding table and the output matrix.
bool lacks_importance(const Step& step) {
    return step.importance.empty() && step.type != step.input->type && info(step.type).block_size > 1 &&
           step.role != QuantRole::embedding && step.role != QuantRole::output;
}

gguf::Metadata output_metadata(const gguf::Metadata& input, const QuantizeOptions& options) {
    using gguf::Entry;
    gguf::Metadata metadata;
    for (const Entry& entry : input.entries()) {
        const bool outdated = options.mix && entry.key.starts_with("quantize.imatrix.");
        if (!outdated && !entry.key.starts_with("split.")) metadata.set(entry);
    }
    if (options.mix) {
        metadata.set(Entry::number("general.file_type", options.mix->file_type));
        metadata.set(Entry::number("general.quantization_version", quantization_version));
    }
    if (const auto count = static_cast<uint32_t>(options.importance.size()); options.mix && count > 0) {
        metadata.set(Entry::number("quantize.imatrix.entries_count", count));
    }
    for (const Entry& entry : options.metadata) metadata.set(entry);
    return metadata;
}

} // namespace

QuantizePlan::QuantizePlan(const gguf::File& model, const QuantizeOptions& options)
    : calibrated(!options.importance.empty()), has_text(options.has_text) {
    no_output_to_leave = options.mix && !options.quantize_output && !model.find_tensor(output_name);
    if (model.tensors().empty()) fail(Status::bad_format, "there are no weights in it");
    const std::vector<TensorSite> sites = tensor_sites(model, calibrated || has_text);
    check_importance(model, options.importance);
    header.metadata = output_metadata(model.metadata, options);

    for (const gguf::TensorInfo& tensor : model.tensors()) {
        const TensorSite site = options.mix ? sites[steps.size()] : TensorSite{};
        const std::optional<Type> pinned = pinned_type(tensor, site, options);
        const Type wanted = pinned ? *pinned : free_type(tensor, site, options);
        Type type = fitting_type(wanted, tensor.shape[0]);
        if (type != wanted && type == Type::f16 && tensor.type == Type::bf16) type = Type::bf16; // as small, and exact
        if (type != tensor.type && info(tensor.type).block_size > 1 && !options.allow_requantize) {
            fail(Status::invalid_argument, "the tensor ", quote(tensor.name), " is already ", info(tensor.type).name,
                 ", and quantizing twice adds the errors: start from F16, BF16 or F32, or allow requantizing");
        }
        steps.push_back({&tensor, site.role, pinned.has_value(), wanted, type,
                         importance_of(tensor, site.role, options.importance), site.drafts});
        header.add_tensor({tensor.name, type, tensor.n_dims, tensor.shape});
    }
    require_matches(options.overrides, steps);
}

void QuantizePlan::sort_by(const std::function<int(const Step&)>& rank) {
    std::ranges::stable_sort(steps, {}, rank);
    gguf::File sorted;
    sorted.metadata = std::move(header.metadata);
    for (const Step& step : steps) sorted.add_tensor(*header.find_tensor(step.input->name));
    header = std::move(sorted);
}

std::optional<std::string> QuantizePlan::objection() const {
    if (has_text) return std::nullopt;
    for (const Step& step : steps) {
        if (!needs_importance(step.type) || !lacks_importance(step)) continue;
        return concat(info(step.type).name, " is useless without an importance matrix, and ",
                      calibrated ? "the one given has nothing" : "there is none", " for ", quote(step.input->name),
                      ": make one with `llama imatrix`, or choose a larger type");
    }
    return std::nullopt;
}

void QuantizePlan::warn_of_compromises() const {
    if (no_output_to_leave) {
        log(LogLevel::warning, "there is no output.weight to leave as it is: a model that uses its embedding table for",
            " output needs a type for that table instead");
    }
    std::map<std::pair<Type, Type>, int> fallbacks;
    for (const Step& step : steps) {
        if (step.type != step.wanted) ++fallbacks[{step.wanted, step.type}];
    }
    for (const auto& [types, count] : fallbacks) {
        const TypeInfo& wanted = info(types.first);
        log(LogLevel::warning, info(types.second).name, " stands in for ", wanted.name, " in ", count,
            count == 1 ? " tensor" : " tensors", " whose rows are not a multiple of ", wanted.block_size);
    }
    const auto is_missed = [](const Step& step) { return lacks_importance(step) && !step.drafts; };
    if (const auto count = std::ranges::count_if(steps, is_missed); calibrated && count > 0) {
        log(LogLevel::warning, "the importance matrix has nothing for ",
            quote(std::ranges::find_if(steps, is_missed)->input->name),
            count > 1 ? concat(" and ", count - 1, " more") : "");
    }
}

} // namespace llama
